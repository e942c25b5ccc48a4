//! Tests of steering.
