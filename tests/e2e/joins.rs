//! `join` and `distinct`. tests/dgl/test_duckdb.py holds their rows against DuckDB's.

use std::sync::Arc;

use arrow_array::Int64Array;

use crate::support::files::parquet;
use crate::support::{Invocation, Sandbox};

fn join(sandbox: &Sandbox, settings: &str) -> Invocation {
    sandbox.stages(&format!(
        "stages.a = {{ op = 'read', path = 'a.csv' }}\nstages.b = {{ op = 'read', path = 'b.csv' }}
        stages.write = {{ op = 'write', inputs.rows = 'joined', out = 'out.csv' }}
        [stages.joined]\nop = 'join'\ninputs = {{ left = 'a', right = 'b' }}\n{settings}"
    ))
}

#[test]
fn columns_are_named_and_keep_their_spelling_and_unfit_keys_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,x\n2,1.10\n1,2.0\n,3.0\n");
    sandbox.write("b.csv", "key,x,word\n2.0,0.50,u\n2.0,0.5,v\n,1.0,w\n");
    join(&sandbox, "on = 'id'\nright_on = 'key'\nhow = 'left'\nprefix = 'b_'\ncolumns = 'x'")
        .succeeds();
    assert_eq!(sandbox.text("out.csv"), "id,x,b_x\n2,1.10,0.50\n2,1.10,0.5\n1,2.0,\n,3.0,\n");
    for (settings, words) in [
        ("on = 'id'", "its input `right`: no column `id`"),
        ("on = 'id'\nright_on = 'key'", "two columns named `x`; set `prefix`"),
        ("on = 'id'\nright_on = 'key, x'", "as many columns"),
        ("on = 'x'\nhow = 'cross'", "choose from `inner`, `left`, `full`"),
    ] {
        join(&sandbox, settings).args("--dry-run").fails(2, &[words]);
    }
    // Only a type that was guessed from text gives way.
    sandbox.write("a.csv", parquet(vec![("id", Arc::new(Int64Array::from(vec![2])))]));
    join(&sandbox, "on = 'id'\nright_on = 'word'\nhow = 'semi'")
        .args("--dry-run")
        .fails(2, &["`id` is int64, and on the right `word` is string"]);
}

#[test]
fn the_large_side_stays_where_it_is_whichever_side_that_is() {
    let sandbox = Sandbox::new();
    let large = format!("id\n{}", String::from_iter((0..200_000).map(|id| format!("{id}\n"))));
    for [small_file, large_file] in [["a.csv", "b.csv"], ["b.csv", "a.csv"]] {
        sandbox.write(small_file, "id\n7\n-1\n199999\n");
        sandbox.write(large_file, &large);
        let stage =
            join(&sandbox, "on = 'id'").args("--memory 3MiB").threads(3).succeeds().stage("joined");
        assert_eq!(sandbox.text("out.csv"), "id\n7\n199999\n");
        assert!(
            stage["bytes_written"].as_u64().unwrap() + stage["bytes_sent"].as_u64().unwrap()
                < 50_000,
            "{stage}"
        );
    }
}

#[test]
fn one_key_whose_rows_multiply_stays_within_the_budget() {
    let sandbox = Sandbox::new();
    let text = "x".repeat(20_000);
    sandbox.write("a.csv", format!("id,n\n{}", "1,1\n".repeat(12)));
    sandbox.write("b.csv", format!("id,text\n{}", format!("1,{text}\n").repeat(700)));
    let run = sandbox.stages(
        "[stages]\na = { op = 'read', path = 'a.csv' }\nb = { op = 'read', path = 'b.csv' }
        joined = { op = 'join', inputs = { left = 'a', right = 'b' }, on = 'id' }
        count = { op = 'reduce', inputs.rows = 'joined', compute.n = 'sum(n)' }
        write = { op = 'write', inputs.rows = 'count', out = 'out.csv' }",
    );
    let outcome = run.args("--memory 8MiB --log-level debug").threads(1).succeeds();
    outcome.says(&["both are spread"]);
    assert_eq!(sandbox.text("out.csv"), "n\n8400\n");
    outcome.stays_within("joined", 8);
}

#[test]
fn a_text_with_only_a_header_is_a_table_without_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id\n1\n");
    sandbox.write("b.csv", "id,v\n");
    let totals = "[stages.totals]\nop = 'reduce'\ninputs.rows = 'b'\ncompute.v = 'sum(v)'
        [stages.copy]\nop = 'write'\ninputs.rows = 'totals'\nout = 'totals.csv'";
    join(&sandbox, &format!("on = 'id'\nhow = 'left'\n{totals}")).succeeds();
    assert_eq!([sandbox.text("out.csv"), sandbox.text("totals.csv")], ["id,v\n1,\n", "v\n0\n"]);
}

#[test]
fn decimals_are_summed_exactly() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "k,cents\na,9007199254740993\nb,\na,2\nc,1\nc,2\n");
    sandbox
        .stages(
            "[stages]\nrows = { op = 'read', path = 'in.csv' }
            paid = { op = 'select', inputs.rows = 'rows', columns = ['k', \"cents * '0.01'::DECIMAL(3, 2) AS x\"] }
            totals = { op = 'reduce', inputs.rows = 'paid', by = 'k', compute = { sum = 'sum(x)', mean = 'mean(x)' } }
            write = { op = 'write', inputs.rows = 'totals', out = 'out.csv' }",
        )
        .threads(2)
        .succeeds();
    let text = sandbox.text("out.csv");
    assert!(text.starts_with("k,sum,mean\na,90071992547409.95,"), "{text}");
    assert!(text.ends_with("\nb,0.00,\nc,0.03,0.015\n"), "{text}");
}

#[test]
fn an_aggregate_names_its_column_in_quotes_or_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "unit price,it's (net),order\n1,10,100\n2,20,\n");
    let reduce = |compute: &str| {
        sandbox.stages(&format!(
            "[stages]\nrows = {{ op = 'read', path = 'in.csv' }}
            write = {{ op = 'write', inputs.rows = 'totals', out = 'out.csv' }}
            totals = {{ op = 'reduce', inputs.rows = 'rows', compute = {{ {compute} }} }}"
        ))
    };
    reduce(
        r#"a = 'SUM("unit price")', b = ' sum ( unit price ) ', c = "max(it's (net))", d = 'count(order)', e = 'count(*)'"#,
    )
    .succeeds();
    assert_eq!(sandbox.text("out.csv"), "a,b,c,d,e\n3,3,20,1,2\n");
    reduce("a = 'sum(order) + 1'").fails(2, &["expected a function of a column"]);
    reduce("a = 'sum'").fails(2, &["expected `sum(column)`"]);
    reduce("a = 'summ(order)'").fails(2, &["unknown function `summ`"]);
}
