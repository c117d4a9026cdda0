//! The part of a JSON value that a program reading it can rely on.

use std::collections::BTreeSet;

use serde_json::Value;

/// Fields whose values programs match on. Other values are prose, counts or handles.
const ENUMERATED: &[&str] = &[
    "action", "by", "command", "outcome", "protocol", "severity", "verdict", "version",
];
/// Fields that say which other fields their object has.
const TAGS: &[&str] = &["do", "kind", "label", "role", "that"];

/// A line for each field, such as `.findings[]{kind="race"}.details[]{label="mend"}.text: string`.
pub fn shape(value: &Value) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    walk("", value, &mut lines);
    lines
}

fn walk(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    let sort = match value {
        // A null may become a value.
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            let path = format!("{path}[]");
            items.iter().for_each(|item| walk(&path, item, lines));
            "array"
        }
        Value::Object(fields) => {
            let tags = TAGS
                .iter()
                .filter_map(|tag| Some(format!("{{{tag}={}}}", fields.get(*tag)?)));
            let object = format!("{path}{}", String::from_iter(tags));
            for (key, value) in fields {
                let field = format!("{object}.{key}");
                walk(&field, value, lines);
                if ENUMERATED.contains(&key.as_str()) {
                    lines.insert(format!("{field} = {value}"));
                }
                lines.insert(field);
            }
            "object"
        }
    };
    lines.insert(format!("{path}: {sort}"));
}
