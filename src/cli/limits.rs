//! `--max-cost` and `--timeout`, and the failure that passing each one is.

use std::time::Duration;

use super::settings;
use crate::protocol::{Failure, Stage};

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Limits {
    /// Stop, with any work saved, once agents have spent this many dollars
    #[arg(long, value_name = "USD", value_parser = dollars)]
    pub max_cost: Option<f64>,
    /// Stop, with any work saved, after this long (90s, 30m, 2h)
    #[arg(long, value_name = "DURATION", value_parser = settings::duration)]
    pub timeout: Option<Duration>,
}

impl Limits {
    /// With no `--timeout`, it never completes.
    pub async fn time_is_up(self) -> Failure {
        let Some(limit) = self.timeout else { return std::future::pending().await };
        tokio::time::sleep(limit).await;
        let limit = humantime::format_duration(limit);
        Failure::transient(Stage::Timeout, format!("stopped after {limit}, as --timeout asks"))
    }

    pub fn overspent(self, spent: Option<f64>) -> Option<Failure> {
        let (spent, most) = spent.zip(self.max_cost).filter(|(spent, most)| spent >= most)?;
        let reason = format!("stopped at ${spent:.2}, since --max-cost is ${most:.2}");
        Some(Failure::permanent(Stage::Cost, reason))
    }
}

fn dollars(text: &str) -> Result<f64, String> {
    let amount = text.trim_start_matches('$').parse().ok();
    let amount = amount.filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
    amount.ok_or_else(|| "give an amount above zero, such as 2.50".to_owned())
}
