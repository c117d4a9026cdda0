//! Reads the tables in `forms/`, whose syntax is in `README.md`.

/// Every template of a table, with its variables and alternatives written out.
pub fn expand(table: &str) -> Vec<String> {
    let mut variables: Vec<Variable> = Vec::new();
    let mut templates = Vec::new();
    for entry in entries(table) {
        if let Some((names, values)) = entry.split_once(" = ").filter(|_| entry.starts_with('$')) {
            let names: Vec<_> = names.split(':').map(str::to_owned).collect();
            variables.retain(|old| !old.names.iter().any(|name| names.contains(name)));
            let split = |row: &str| {
                row.split(':')
                    .map(|value| value.replace('~', "::"))
                    .collect()
            };
            let rows = values.split_whitespace().map(split).collect();
            variables.push(Variable { names, rows });
        } else {
            let mut texts = vec![entry];
            for variable in &variables {
                texts = texts
                    .iter()
                    .flat_map(|text| variable.substitute(text))
                    .collect();
            }
            for text in texts {
                alternatives(text, &mut templates);
            }
        }
    }
    templates
}

/// An entry starts in the first column, and goes on over indented lines.
fn entries(table: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    let is_text = |line: &&str| !line.is_empty() && !line.trim_start().starts_with("//");
    for line in table.lines().filter(is_text) {
        match entries.last_mut() {
            Some(entry) if line.starts_with(' ') => *entry += &format!("\n{}", line.trim()),
            _ => entries.push(line.to_owned()),
        }
    }
    entries
}

/// Names that take their values together, a row at a time.
struct Variable {
    names: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Variable {
    fn substitute(&self, text: &str) -> Vec<String> {
        if !self.names.iter().any(|name| text.contains(name)) {
            return vec![text.to_owned()];
        }
        let replace = |text: String, (name, value): (&String, &String)| text.replace(name, value);
        let with_row = |row| self.names.iter().zip(row).fold(text.to_owned(), replace);
        self.rows.iter().map(with_row).collect()
    }
}

fn alternatives(text: String, templates: &mut Vec<String>) {
    let Some((before, rest)) = text.split_once('<') else {
        return templates.push(text);
    };
    let (choices, after) = rest.split_once('>').expect("`<` is closed");
    for choice in choices.split('|') {
        alternatives(format!("{before}{choice}{after}"), templates);
    }
}
