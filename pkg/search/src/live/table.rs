//! Joining members' Tables, which gain a column for the cluster.

use serde_json::{Value, json};

use crate::entry::annotate;

/// Members of different releases may have different columns. Those of the first to answer count.
#[derive(Default)]
pub struct Columns(Vec<Value>);

impl Columns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Last, since clients take the first column for the name.
    pub fn definitions(&self) -> Value {
        let cluster = json!({"name": "Cluster", "type": "string", "format": "", "description": "The member that has the object.", "priority": 0});
        self.0.iter().cloned().chain([cluster]).collect()
    }

    /// `own` are the columns of the member's Table.
    pub fn join(&mut self, own: &[Value], rows: &mut [Value], cluster: &str) {
        if self.is_empty() {
            self.0 = own.into();
        }
        let is_same = |column: &Value, other: &Value| column["name"] == other["name"];
        let positions = self.0.iter().enumerate().map(|(index, column)| {
            // A kind may have two columns of one name.
            let in_place = own.get(index).filter(|other| is_same(column, other)).map(|_| index);
            in_place.or_else(|| own.iter().position(|other| is_same(column, other)))
        });
        let positions = Vec::from_iter(positions);
        for row in rows.iter_mut().filter(|row| row.is_object()) {
            let cell = |position: &Option<usize>| {
                position.map_or(Value::Null, |own| row["cells"][own].clone())
            };
            row["cells"] = positions.iter().map(cell).chain([cluster.into()]).collect();
            annotate(&mut row["object"], cluster);
        }
    }

    /// Annotates an object or, if it is a Table, joins its rows. `own` keeps the member's columns, which
    /// a watch sends only once.
    pub fn adopt(&mut self, object: &mut Value, own: &mut Vec<Value>, cluster: &str) {
        if object["kind"] != "Table"
            || !object["apiVersion"].as_str().is_some_and(|own| own.starts_with("meta.k8s.io/"))
        {
            return annotate(object, cluster);
        }
        if let Value::Array(columns) = object["columnDefinitions"].take() {
            *own = columns;
        }
        let rows = object["rows"].as_array_mut().map_or(&mut [][..], Vec::as_mut_slice);
        self.join(own, rows, cluster);
        object["columnDefinitions"] = self.definitions();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_stays_under_its_own_column() {
        let named = |names: &[&str]| Vec::from_iter(names.iter().map(|name| json!({"name": name})));
        let (mut columns, mut rows) =
            (Columns::default(), [json!({"cells": ["web", 3, "new"], "object": {"metadata": {}}})]);
        columns.join(&named(&["Name", "Ready", "Age"]), &mut [], "eu");
        columns.join(&named(&["Name", "Age", "Extra"]), &mut rows, "us");
        assert_eq!(rows[0]["cells"], json!(["web", null, 3, "us"]));
        assert_eq!(columns.definitions()[3]["name"], "Cluster");
        assert!(rows[0]["object"]["metadata"]["annotations"].to_string().contains("us"));
    }
}
