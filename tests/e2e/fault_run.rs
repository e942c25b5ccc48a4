//! Tests of fault_run.
