//! Tests of lost_work.
