//! Claude Code's own question tool, asked as text and answered in the form that its dialog gives.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::harness::Ask;

pub(super) const TOOL: &str = "AskUserQuestion";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Question {
    question: String,
    options: Vec<Choice>,
    multi_select: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    label: String,
    description: String,
}

/// The tool's input with the answers added. The questions are asked one at a time.
pub(super) async fn answered(mut input: Value, ask: Ask<'_>) -> Result<Value, String> {
    let questions = Vec::<Question>::deserialize(&input["questions"])
        .map_err(|error| format!("the questions are malformed: {error}"))?;
    let mut answers = Map::new();
    for question in questions {
        let answer = question.meaning(&ask(question.text()).await?);
        answers.insert(question.question, answer.into());
    }
    input["answers"] = answers.into();
    Ok(input)
}

impl Question {
    fn text(&self) -> String {
        if self.options.is_empty() {
            return self.question.clone();
        }
        let line = |(number, choice): (u32, &Choice)| match choice.description.trim() {
            "" => format!("{number}. {}\n", choice.label),
            description => format!("{number}. {}: {description}\n", choice.label),
        };
        let list: String = (1..).zip(&self.options).map(line).collect();
        let how = if self.multi_select { "numbers, with commas between" } else { "a number" };
        format!("{}\n\n{list}\nAnswer with {how}, or in your own words.", self.question)
    }

    /// The labels that an answer picks, or else the answer as it is.
    fn meaning(&self, answer: &str) -> String {
        let several = || {
            let labels: Option<Vec<_>> = answer.split(',').map(|part| self.label(part)).collect();
            Some(labels.filter(|_| self.multi_select)?.join(", "))
        };
        self.label(answer).map(str::to_owned).or_else(several).unwrap_or_else(|| answer.to_owned())
    }

    /// A label comes before a position, since labels can be numbers too.
    fn label(&self, pick: &str) -> Option<&str> {
        let pick = pick.trim().to_lowercase();
        let named = self.options.iter().find(|choice| choice.label.to_lowercase() == pick);
        let numbered =
            || self.options.get(pick.trim_end_matches('.').parse::<usize>().ok()?.checked_sub(1)?);
        Some(&named.or_else(numbered)?.label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_picks_by_label_or_number_and_is_otherwise_kept() {
        let question = |multi_select| {
            let choice = |label: &str| Choice { label: label.into(), ..Choice::default() };
            let options = ["Red", "Blue, dark", "1"].map(choice).into();
            Question { options, multi_select, ..Question::default() }
        };
        for (several, answer, meaning) in [
            (false, "2.", "Blue, dark"),
            (false, " red ", "Red"),
            (false, "1", "1"),
            (false, "0", "0"),
            (false, "4", "4"),
            (false, "2, red", "2, red"),
            (true, "3,red", "1, Red"),
            (true, "blue, dark", "Blue, dark"),
            (true, "2, but later", "2, but later"),
        ] {
            assert_eq!(question(several).meaning(answer), meaning);
        }
    }
}
