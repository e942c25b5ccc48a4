//! Tests of confinement.
