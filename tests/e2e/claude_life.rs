//! Tests of claude_life.
