//! How Jinja's tags are written: `jinja_env`, `jinja_sls_env` and a file's `#jinja2:` line.

use salt_proto::{Excerpt, Map, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Syntax {
    pub(super) block: Delimiters,
    pub(super) variable: Delimiters,
    pub(super) comment: Delimiters,
    pub(super) trim_blocks: bool,
    pub(super) lstrip_blocks: bool,
    pub(super) keep_trailing_newline: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Delimiters {
    pub(super) start: String,
    pub(super) end: String,
}

impl Default for Syntax {
    fn default() -> Self {
        let pair = |start: &str, end: &str| Delimiters { start: start.into(), end: end.into() };
        Self {
            block: pair("{%", "%}"),
            variable: pair("{{", "}}"),
            comment: pair("{#", "#}"),
            trim_blocks: false,
            lstrip_blocks: false,
            keep_trailing_newline: false,
        }
    }
}

impl Syntax {
    /// Changes the settings that are named. The error is a setting that we cannot honour.
    pub(super) fn with(mut self, settings: &Map) -> Result<Self, Excerpt> {
        for (name, value) in settings {
            let name = name.as_str().unwrap_or_default().to_lowercase();
            self.set(&name, value).ok_or_else(|| Excerpt::of(&name))?;
        }
        Ok(self)
    }

    fn set(&mut self, name: &str, value: &Value) -> Option<()> {
        let text = || value.as_str().filter(|text| !text.is_empty()).map(String::from);
        match name {
            "trim_blocks" => self.trim_blocks = value.as_bool()?,
            "lstrip_blocks" => self.lstrip_blocks = value.as_bool()?,
            "keep_trailing_newline" => self.keep_trailing_newline = value.as_bool()?,
            "block_start_string" => self.block.start = text()?,
            "block_end_string" => self.block.end = text()?,
            "variable_start_string" => self.variable.start = text()?,
            "variable_end_string" => self.variable.end = text()?,
            "comment_start_string" => self.comment.start = text()?,
            "comment_end_string" => self.comment.end = text()?,
            "newline_sequence" if value.as_str() == Some("\n") => {}
            "line_statement_prefix" | "line_comment_prefix" if value.is_nil() => {}
            _ => return None,
        }
        Some(())
    }

    /// The first line that has a tag, counted from 1.
    pub(super) fn first_tag(&self, text: &str) -> Option<usize> {
        let starts = [&self.block, &self.variable, &self.comment].map(|tag| tag.start.as_str());
        // Most files lack even the first character, which is far quicker to search for.
        let may_occur = |start: &&&str| start.chars().next().is_some_and(|it| text.contains(it));
        let at = starts.iter().filter(may_occur).filter_map(|start| text.find(start)).min()?;
        Some(text.get(..at)?.split('\n').count())
    }
}
