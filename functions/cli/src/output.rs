//! How results, problems and progress reach the terminal. Text from instances and from AWS goes through
//! `safe` on its way.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{IsTerminal, Write},
    process::ExitCode,
    sync::{Arc, Mutex},
    time::Duration,
};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use console::{Alignment, Term, measure_text_width, pad_str, style};
use fitout_bundle::{Problem, Severity};
use fitout_core::time::{self, Time};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// More warnings of one code than this would bury the others.
const WARNINGS_SHOWN: usize = 10;

/// What a command found or did: one value, shown as text or as JSON.
pub(crate) trait Output: Serialize {
    fn show(&self, page: &mut Page);

    fn is_success(&self) -> bool {
        true
    }

    fn text(&self) -> String {
        let mut page = Page(String::new());
        self.show(&mut page);
        page.0
    }

    fn exit(&self) -> ExitCode {
        u8::from(!self.is_success()).into()
    }
}

pub(crate) fn print(text: &str) {
    let mut stdout = std::io::stdout();
    // A reader that has had enough, such as `head`, is no error.
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
        .ok();
}

/// A line on stderr. After a hang-up there is no terminal to write to, and the command must still clear up.
pub(crate) fn say(line: impl Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}

/// Control characters, and those that reorder text.
fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// JSON itself escapes only the first 32 control characters, and a terminal obeys the others too.
pub(crate) fn json(value: &impl Serialize) -> String {
    escaped(&format!("{:#}\n", serde_json::json!(value)), |c| {
        format!("\\u{:04x}", u32::from(c))
    })
}

/// Copies the text between unsafe characters whole, since a log may have 64 MiB of it.
fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for piece in text.split_inclusive(is_unsafe) {
        match piece.chars().next_back().filter(|last| is_unsafe(*last)) {
            Some(last) => shown.extend([&piece[..piece.len() - last.len_utf8()], &escape(last)]),
            None => shown.push_str(piece),
        }
    }
    shown
}

/// Shows unsafe characters instead of obeying them.
pub(crate) fn safe(text: impl Display) -> String {
    escaped(&text.to_string(), |c| c.escape_default().to_string())
}

/// A state, coloured by whether it is good news.
pub(crate) fn state(word: impl Display) -> String {
    let word = safe(word);
    match word.as_str() {
        "ok" | "ready" | "in sync" | "succeeded" | "InService" => style(word).green(),
        "failed" | "error" | "ABANDON" => style(word).red().bold(),
        "skipped" | "-" => style(word).dim(),
        _ => style(word).yellow(),
    }
    .to_string()
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), safe)
}

pub(crate) fn age(since: Time) -> String {
    time::show(time::between(since, Time::now()))
}

pub(crate) fn left(until: Time) -> String {
    format!("{} left", time::show(time::between(Time::now(), until)))
}

pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lines are wrapped only for a terminal, so that `grep` finds whole ones.
fn wrap(text: &str, indent: &str, terminal: &Term) -> String {
    let width = terminal
        .size_checked()
        .filter(|_| terminal.is_term())
        .map_or(usize::MAX, |(_, columns)| columns.into());
    let options = textwrap::Options::new(width)
        .initial_indent(indent)
        .subsequent_indent(indent);
    // A command in backticks stays on one line, to be pasted. No text uses this noncharacter.
    const GLUE: &str = "\u{fdd0}";
    let glue = |(n, part): (usize, &str)| {
        if n % 2 == 1 && part.len() < width {
            part.replace(' ', GLUE)
        } else {
            part.into()
        }
    };
    let glued = text
        .split('`')
        .enumerate()
        .map(glue)
        .collect::<Vec<_>>()
        .join("`");
    textwrap::fill(
        &glued,
        options
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
    .replace(GLUE, " ")
}

pub(crate) struct Page(String);

impl Page {
    pub(crate) fn line(&mut self, text: impl Display) {
        self.0 += &format!("{text}\n");
    }

    pub(crate) fn heading(&mut self, text: impl Display) {
        self.gap();
        self.line(style(safe(text)).bold());
    }

    pub(crate) fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub(crate) fn prose(&mut self, indent: usize, text: impl Display) {
        self.line(wrap(&safe(text), &" ".repeat(indent), &Term::stdout()));
    }

    /// Text whose line breaks matter.
    pub(crate) fn verbatim(&mut self, indent: usize, text: &str) {
        self.line(textwrap::indent(
            &safe(text.trim_end()),
            &" ".repeat(indent),
        ));
    }

    /// Rows of cells, each with an optional note below it. Empty headers print no header line.
    pub(crate) fn table(
        &mut self,
        headers: &[&str],
        rows: impl IntoIterator<Item = (Vec<String>, Option<String>)>,
    ) {
        let header = (!headers.is_empty()).then(|| {
            (
                headers
                    .iter()
                    .map(|header| style(header).dim().to_string())
                    .collect(),
                None,
            )
        });
        let rows: Vec<(Vec<String>, _)> = header.into_iter().chain(rows).collect();
        let width = |column: usize| {
            rows.iter()
                .filter_map(|(cells, _)| cells.get(column))
                .map(|cell| measure_text_width(cell))
                .max()
        };
        let widths: Vec<_> = (0..).map_while(width).collect();
        for (cells, note) in &rows {
            let padded: Vec<_> = cells
                .iter()
                .zip(&widths)
                .map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None))
                .collect();
            self.line(padded.join("  ").trim_end());
            if let Some(note) = note {
                self.prose(2, note);
            }
        }
    }
}

/// Prints problems on stderr, each with its source line.
pub(crate) fn complain(problems: &[Problem]) {
    let renderer = if console::colors_enabled_stderr() {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let mut counts = BTreeMap::<_, usize>::new();
    for problem in problems {
        if problem.severity != Severity::Error {
            let count = counts.entry(problem.code.as_str()).or_default();
            *count += 1;
            if *count > WARNINGS_SHOWN {
                continue;
            }
        }
        let level = match problem.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Note => Level::NOTE,
        };
        let label = format!(
            "{}[{}]:",
            format!("{:?}", problem.severity).to_lowercase(),
            problem.code
        );
        // The label is wrapped along with the message, so that the first line fits too.
        let wrapped = wrap(
            &format!("{label} {}", safe(&problem.message)),
            "",
            &Term::stderr(),
        );
        let (title, rest) = wrapped[label.len()..]
            .trim_start()
            .split_once('\n')
            .unwrap_or((wrapped[label.len()..].trim_start(), ""));
        let mut group = Group::with_title(level.primary_title(title).id(problem.code.as_str()));
        let source = problem.source.as_ref().map(safe);
        match (&problem.file, problem.line, &source) {
            (Some(file), Some(line), Some(source)) => {
                let byte = |chars| {
                    source
                        .char_indices()
                        .nth(chars)
                        .map_or(source.len(), |(byte, _)| byte)
                };
                let start = problem.column.map_or(
                    source.chars().take_while(|c| c.is_whitespace()).count(),
                    |column| column.saturating_sub(1),
                );
                let span = byte(start)
                    ..problem
                        .length
                        .map_or(source.len(), |length| byte(start + length));
                group = group.element(
                    Snippet::source(source)
                        .path(safe(file))
                        .line_start(line)
                        .annotation(AnnotationKind::Primary.span(span)),
                );
            }
            (Some(file), Some(line), _) => {
                group = group.element(Origin::path(safe(file)).line(line))
            }
            (Some(file), ..) => group = group.element(Origin::path(safe(file))),
            _ => {}
        }
        let rendered = renderer.render(&[group]);
        let mut lines: Vec<_> = rendered.lines().map(String::from).collect();
        lines.splice(1..1, rest.lines().map(String::from));
        lines.extend(problem.help.iter().map(|help| {
            wrap(&safe(help), "        ", &Term::stderr()).replacen("        ", "  help: ", 1)
        }));
        say(lines.join("\n") + if problems.len() > 1 { "\n" } else { "" });
    }
    for (code, count) in counts
        .into_iter()
        .filter(|(_, count)| *count > WARNINGS_SHOWN)
    {
        say(format!(
            "{} more of [{code}] are not shown; `fitout check --json` lists all.",
            count - WARNINGS_SHOWN
        ));
    }
}

/// Says on stderr what is being done: a spinner on a terminal, and otherwise a line for each change.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Mutex<(String, Option<ProgressBar>)>>);

impl Progress {
    pub(crate) fn doing(&self, what: impl Display) {
        let (last, spinner) = &mut *self.0.lock().expect("nothing panics while holding it");
        let what = safe(what);
        if std::io::stderr().is_terminal() {
            let spinner = spinner.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")
                    .expect("a fixed template");
                let spinner = ProgressBar::new_spinner().with_style(style);
                spinner.enable_steady_tick(Duration::from_millis(120));
                spinner
            });
            spinner.set_message(what.clone());
        } else if *last != what {
            say(&what);
        }
        *last = what;
    }

    /// A line that stays.
    pub(crate) fn note(&self, what: impl Display) {
        self.clear();
        say(wrap(&safe(what), "", &Term::stderr()));
    }

    pub(crate) fn clear(&self) {
        if let Some(spinner) = self
            .0
            .lock()
            .expect("nothing panics while holding it")
            .1
            .take()
        {
            spinner.finish_and_clear();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_instance_cannot_drive_the_terminal() {
        assert_eq!(
            super::safe("é\tok\n\x1b[2J\r\u{9b}\u{202e}"),
            "é\tok\n\\u{1b}[2J\\r\\u{9b}\\u{202e}"
        );
        assert_eq!(
            super::json(&"é\x1b\x7f\u{9b}\u{202e}"),
            "\"é\\u001b\\u007f\\u009b\\u202e\"\n"
        );
    }
}
