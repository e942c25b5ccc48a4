//! Tests of children.
