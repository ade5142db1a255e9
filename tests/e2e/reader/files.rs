//! Finding the table in a file, and matching the files of a table.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, Decimal128Array, Int32Array, StringArray, StructArray};

use super::types::through;
use super::{edges, integers, with_files};
use crate::support::Sandbox;
use crate::support::files::parquet;

#[track_caller]
fn copy(sandbox: &Sandbox, settings: &str) -> String {
    through(sandbox, settings, "op = 'select'").succeeds();
    sandbox.text("out.csv")
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn zipped(members: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, contents) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(contents.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

const CLEAN: &str = "id,name\n1,Zoë\n2,Bob\n";

#[test]
fn the_table_is_found_in_its_file() {
    let boxed = "+----+------+\n| id | name |\n+----+------+\n|  1 | Zoë  |\n|  2 | Bob  |\n+----+------+\n";
    for (contents, settings) in [
        (format!("Users of 2024\nExported on Monday\n\n{CLEAN}").into_bytes(), ""),
        (format!("Users of 2024,\n,\n{CLEAN}").into_bytes(), ""),
        (format!("a,b\nc,d\n{CLEAN}").into_bytes(), "skip = 2"),
        ("id,name\n--,----\n1,Zoë\n2,Bob\n\n(2 rows affected)\n".into(), ""),
        (boxed.into(), ""),
        (format!("# made by a script\n# {CLEAN}").into_bytes(), ""),
        (format!("# all, or nearly\n{CLEAN}").into_bytes(), ""),
        ("id,name\n1,Zoë,\n2,Bob,\n".into(), ""),
        (CLEAN.replace(',', "||").into_bytes(), ""),
        (CLEAN.replace(',', "~|~").into_bytes(), "delimiter = '~|~'"),
        (utf16(CLEAN), ""),
        (b"id,name\n1,Zo\xeb\n2,Bob\n".into(), "encoding = 'latin1'"),
        (r#"[{"id": 1, "name": "Zoë"}, {"name": "Bob", "id": 2}]"#.into(), ""),
        (zipped(&[("data/users.csv", CLEAN), ("__MACOSX/data/._users.csv", "x")]), ""),
    ] {
        let found = copy(&with_files(&[("rows", &contents)]), settings);
        assert_eq!(found, CLEAN, "{}", String::from_utf8_lossy(&contents));
    }
}

#[test]
fn what_leaves_a_doubt_names_its_place_and_the_setting() {
    for (contents, words) in [
        (b"id,name\n1,Ann\n2,Zo\xeb\n".to_vec(), ["line 3", "`encoding`"]),
        (b"id,name,age\n1,Ann,30\n2,Bob\n".to_vec(), ["line 3", "`short_rows`"]),
        (b"% change,ticker\nup,A\ndown,B\n".to_vec(), ["line 1", "`comments`"]),
        (zipped(&[("a.csv", CLEAN), ("b.csv", CLEAN)]), ["a.csv", "b.csv"]),
    ] {
        through(&with_files(&[("rows", &contents)]), "", "op = 'select'").fails(3, &words);
    }
}

#[test]
fn short_rows_are_padded_or_skipped() {
    let sandbox = with_files(&[("rows", b"id,name,age\n1,Ann\n2,Bob,41\n3\n")]);
    assert_eq!(copy(&sandbox, "short_rows = 'pad'"), "id,name,age\n1,Ann,\n2,Bob,41\n3,,\n");
    assert_eq!(copy(&sandbox, "short_rows = 'skip'"), "id,name,age\n2,Bob,41\n");
    sandbox.write("rows", "1,2\n2,3,5\n3,4,9\n");
    assert_eq!(copy(&sandbox, "short_rows = 'pad'\nheader = false"), "0,1,2\n1,2,\n2,3,5\n3,4,9\n");
}

#[test]
fn a_plan_may_have_a_byte_order_mark() {
    let sandbox = with_files(&[("rows", CLEAN.as_bytes())]);
    let plan = "version = 1
        stages.rows = { op = 'read', path = 'rows' }
        stages.write = { op = 'write', inputs.rows = 'rows', out = 'größe.csv' }";
    sandbox.write("plan.toml", utf16(plan));
    sandbox.run("plan.toml", "").succeeds();
    assert_eq!(sandbox.text("größe.csv"), CLEAN);
}

#[test]
fn files_are_matched_by_the_names_of_the_columns_that_are_used() {
    let words: ArrayRef = Arc::new(StringArray::from(vec!["3"]));
    let stored = parquet(vec![("note", integers(&[9])), ("dst", integers(&[1])), ("src", words)]);
    let sandbox = with_files(&[
        ("rows/0.csv", b"src,dst\n1,2\n"),
        ("rows/1.csv", b"DST;note;SRC\n3;new;2\n"),
        ("rows/2.parquet", &stored),
    ]);
    assert_eq!(edges(&sandbox, "path = 'rows'"), "1>2 2>3 3>1");
    assert_eq!(copy(&sandbox, "columns = 'dst'"), "dst\n2\n3\n1\n");
    through(&sandbox, "", "op = 'select'").fails(3, &["0.csv", "no column `note`", "`columns`"]);
}

#[test]
fn a_structs_fields_can_be_named() {
    let user =
        |ids| -> ArrayRef { Arc::new(StructArray::try_from(vec![("id", integers(ids))]).unwrap()) };
    let sandbox =
        with_files(&[("rows", &parquet(vec![("by", user(&[1, 2])), ("to", user(&[2, 3]))]))]);
    assert_eq!(
        edges(&sandbox, "path = 'rows', source = 'by.id', destination = 'to.id'"),
        "1>2 2>3"
    );
    through(&sandbox, "", r#"op = 'select', columns = ['"by".id + "to".id AS n']"#).succeeds();
    assert_eq!(sandbox.text("out.csv"), "n\n3\n5\n");
}

#[test]
fn the_fields_of_nested_json_can_be_named() {
    let rows = r#"{"n": 1, "by": {"id": "a", "at": {"day": "2024-01-31"}}, "to": "b"}
        {"n": 2, "by": {"id": "b", "at": null}, "to": "a"}"#;
    let sandbox = with_files(&[("rows", rows.as_bytes())]);
    assert_eq!(edges(&sandbox, "path = 'rows', source = 'by.id', destination = 'to'"), "a>b b>a");
    let select = r#"op = 'select', columns = ['n', '"by.at.day" + 1 AS next']"#;
    through(&sandbox, "columns = 'n, by.at.day'", select).succeeds();
    assert_eq!(sandbox.text("out.csv"), "n,next\n1,2024-02-01\n2,\n");
}

#[test]
fn an_edge_lists_header_may_be_a_comment_and_its_first_line_a_count() {
    for text in [
        "#,src,dst\n7,1,2\n8,2,3\n",
        "# src weight dst\n1 50 2\n2 70 3\n",
        "# Nodes: 3\n# From\tTo\n1\t2\n2\t3\n",
        "2\n1 2\n2 3\n",
    ] {
        assert_eq!(
            edges(&with_files(&[("rows", text.as_bytes())]), "path = 'rows'"),
            "1>2 2>3",
            "{text}"
        );
    }
}

#[test]
fn no_file_rounds_or_rescales_the_values_of_another() {
    let narrow: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    let price = Decimal128Array::from(vec![105]).with_precision_and_scale(3, 1).unwrap();
    let stored = parquet(vec![("n", narrow), ("price", Arc::new(price))]);
    let sandbox =
        with_files(&[("rows/1.parquet", &stored), ("rows/2.csv", b"n,price\n3000000000,1.26\n")]);
    assert_eq!(copy(&sandbox, "columns = 'n'"), "n\n1\n3000000000\n");
    through(&sandbox, "", "op = 'select'").fails(3, &["2.csv, line 2", "1.26"]);

    let sandbox = with_files(&[("rows/1.csv", b"k;x\na;1,5\n"), ("rows/2.csv", b"k,x\nb,1.200\n")]);
    through(&sandbox, "", "op = 'select'").fails(3, &["2.csv, line 2", "1.200", "`decimal`"]);
}
