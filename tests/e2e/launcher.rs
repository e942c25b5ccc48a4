//! Tests of launcher.
