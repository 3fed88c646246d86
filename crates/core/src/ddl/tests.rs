//! The statements for both engines, and the changes that are left to a person.

use proptest::prelude::*;

use super::*;
use crate::{
    config::{
        plan::example,
        rows::{Envelope, OnNewField},
        schema::{CreateTable, PartitionBy, Period},
    },
    sql::{Syntax, TokenKind},
};

fn plan(dialect: Dialect) -> RowPlan {
    RowPlan {
        dialect,
        envelope: Some(Envelope::Debezium),
        create_table: Some(CreateTable::default()),
        on_new_field: Some(OnNewField::AddColumn),
        ..RowPlan::default()
    }
}

fn settings(plan: &mut RowPlan) -> &mut CreateTable {
    plan.create_table.as_mut().unwrap()
}

/// Each column is a name and a type as a server shows it.
fn source(columns: &[(&str, &str)], key: &[&str]) -> SourceSchema {
    let column = |(name, kind): &(&str, &str)| SourceColumn {
        name: (*name).into(),
        kind: SqlType::parse(kind).unwrap(),
        comment: None,
        has_default: false,
    };
    SourceSchema {
        columns: columns.iter().map(column).collect(),
        key: key.iter().map(|name| (*name).into()).collect(),
    }
}

/// The first column is the key.
fn table(columns: &[(&str, &str)]) -> TableSchema {
    let column = |(index, (name, kind)): (usize, &(&str, &str))| Column {
        name: (*name).into(),
        full_type: Some((*kind).into()),
        key: Some(index == 0),
        ..Column::default()
    };
    TableSchema {
        columns: columns.iter().enumerate().map(column).collect(),
        ..TableSchema::default()
    }
}

fn create(plan: &RowPlan, source: &SourceSchema) -> Result<String, String> {
    create_table(plan, &example().destination, source, Some(1)).map_err(|fault| fault.to_string())
}

#[test]
fn a_keyed_table_has_its_key_first_and_wide() {
    let columns = [
        ("note", "text"),
        ("id", "int"),
        ("at", "datetime(3)"),
        ("no", "decimal(20,0)"),
    ];
    let source = source(&columns, &["no", "id"]);
    let mut doris = plan(Dialect::Doris);
    doris.metadata.offset = Some("_offset".into());
    assert_eq!(
        create(&doris, &source).unwrap(),
        "CREATE TABLE IF NOT EXISTS `shop`.`orders` (`no` DECIMAL(20,0) NOT NULL, `id` BIGINT NOT NULL, `note` STRING NULL, \
         `at` DATETIME(3) NULL, `_offset` BIGINT NULL) UNIQUE KEY(`no`, `id`) DISTRIBUTED BY HASH(`no`, `id`) BUCKETS AUTO \
         PROPERTIES ('enable_unique_key_merge_on_write' = 'true', 'light_schema_change' = 'true', 'replication_num' = '1')"
    );
    assert_eq!(
        create(&plan(Dialect::StarRocks), &source).unwrap(),
        "CREATE TABLE IF NOT EXISTS `shop`.`orders` (`no` LARGEINT NOT NULL, `id` BIGINT NOT NULL, `note` VARCHAR(1048576) NULL, \
         `at` DATETIME NULL) PRIMARY KEY(`no`, `id`) DISTRIBUTED BY HASH(`no`, `id`) \
         PROPERTIES ('fast_schema_evolution' = 'true', 'replication_num' = '1')"
    );
}

#[test]
fn plain_rows_get_a_table_that_keeps_them_all() {
    let source = source(
        &[("price", "double"), ("id", "int"), ("day", "date")],
        &["id"],
    );
    let mut plan = plan(Dialect::Doris);
    plan.envelope = None;
    let statement = create(&plan, &source).unwrap();
    assert!(statement.contains("(`id` BIGINT NULL, `price` DOUBLE NULL, `day` DATE NULL) DUPLICATE KEY(`id`) DISTRIBUTED BY RANDOM"), "{statement}");

    settings(&mut plan).partition_by = Some(PartitionBy {
        column: "day".into(),
        period: Period::Month,
    });
    let statement = create(&plan, &source).unwrap();
    assert!(statement.contains("(`day` DATE NOT NULL, "), "{statement}");
    assert!(
        statement.contains(
            "KEY(`day`) AUTO PARTITION BY RANGE (date_trunc(`day`, 'month')) () DISTRIBUTED"
        ),
        "{statement}"
    );
}

#[test]
fn a_table_that_could_not_follow_the_source_is_not_created() {
    let columns = [("id", "int"), ("at", "date"), ("weight", "float")];
    let mut plan = plan(Dialect::Doris);
    let refusal = |plan: &RowPlan, source| create(plan, &source).unwrap_err();
    assert!(refusal(&plan, source(&columns, &[])).contains("identify a row in schema.key"));
    assert!(refusal(&plan, source(&columns, &["weight"])).contains("cannot be part of a key"));
    assert!(refusal(&plan, source(&columns, &["other"])).contains("no column of the source"));
    assert!(refusal(&plan, source(&[], &["id"])).contains("no schema"));
    assert!(
        refusal(&plan, source(&[("id", "int"), ("ID", "int")], &["id"])).contains("letter case")
    );
    settings(&mut plan).partition_by = Some(PartitionBy {
        column: "at".into(),
        period: Period::Day,
    });
    assert!(refusal(&plan, source(&columns, &["id"])).contains("needs in the key"));
    assert!(create(&plan, &source(&columns, &["id", "at"])).is_ok());
}

#[test]
fn a_template_gets_only_what_it_asks_for() {
    let mut plan = plan(Dialect::Doris);
    let text = "CREATE TABLE ${table} (${columns}, extra INT) UNIQUE KEY(${key})";
    settings(&mut plan).template = Some(text.parse().unwrap());
    assert_eq!(
        create(&plan, &source(&[("a", "date"), ("id", "bigint")], &["id"])).unwrap(),
        "CREATE TABLE `shop`.`orders` (`id` BIGINT NOT NULL, `a` DATE NULL, extra INT) UNIQUE KEY(`id`)"
    );
    settings(&mut plan).template = Some("CREATE TABLE ${table} LIKE shop.model".parse().unwrap());
    assert_eq!(
        create(&plan, &SourceSchema::default()).unwrap(),
        "CREATE TABLE `shop`.`orders` LIKE shop.model"
    );
}

#[test]
fn a_column_is_widened_and_never_narrowed() {
    let change = |dialect, wanted: &str, actual: &str| {
        let table = table(&[("id", "int"), ("C", actual)]);
        match next_change(&plan(dialect), &source(&[("c", wanted)], &[]), Some(&table)) {
            Ok(None) => "fits".into(),
            Ok(Some(TableChange::Widen { to, .. })) => to.sql(dialect),
            Ok(Some(other)) => panic!("{other:?}"),
            Err(fault) => fault.reason.name().into(),
        }
    };
    for (wanted, actual, expected) in [
        ("bigint", "int(11)", "BIGINT"),
        ("int", "bigint", "fits"),
        ("decimal(20,0)", "bigint", "LARGEINT"),
        ("decimal(8,4)", "decimalv3(10, 2)", "DECIMAL(12,4)"),
        ("decimal(8,2)", "decimal(10,2)", "fits"),
        ("decimal(38,30)", "decimal(20,2)", "SchemaChangeNeeded"),
        ("decimal(10,2)", "int", "SchemaChangeNeeded"),
        ("double", "float", "DOUBLE"),
        ("double", "bigint", "SchemaChangeNeeded"),
        ("varchar(80)", "varchar(40)", "VARCHAR(80)"),
        ("varchar(80000)", "varchar(40)", "STRING"),
        ("varchar(40)", "text", "fits"),
        ("varchar(40)", "int", "SchemaChangeNeeded"),
        ("datetime(6)", "datetimev2(3)", "DATETIME(6)"),
        ("datetime(3)", "datev2", "DATETIME(3)"),
        ("date", "datetime", "fits"),
        ("array<double>", "array<int>", "SchemaChangeNeeded"),
    ] {
        assert_eq!(
            change(Dialect::Doris, wanted, actual),
            expected,
            "{wanted} into {actual}"
        );
    }
    assert_eq!(
        change(Dialect::StarRocks, "datetime(6)", "datetime"),
        "fits"
    );
    assert_eq!(
        change(Dialect::StarRocks, "text", "varchar(65533)"),
        "VARCHAR(1048576)"
    );
    assert_eq!(
        change(Dialect::StarRocks, "text", "varchar(1048576)"),
        "fits"
    );
}

#[test]
fn only_the_columns_that_the_table_lacks_are_added() {
    let mut plan = plan(Dialect::StarRocks);
    plan.metadata.batch = Some("_batch".into());
    let source = source(&[("ID", "bigint"), ("new", "date")], &["ID"]);
    let existing = table(&[("id", "int"), ("dropped", "int")]);
    let Ok(Some(TableChange::AddColumns(columns))) = next_change(&plan, &source, Some(&existing))
    else {
        panic!("no columns are added");
    };
    assert_eq!(
        add_columns(plan.dialect, &example().destination, &columns),
        "ALTER TABLE `shop`.`orders` ADD COLUMN (`new` DATE NULL, `_batch` VARCHAR(128) NULL)"
    );
    plan.on_new_field = None;
    assert_eq!(next_change(&plan, &source, Some(&existing)), Ok(None));
}

#[test]
fn a_widened_column_keeps_its_attributes() {
    let attributes = ColumnAttributes {
        is_nullable: false,
        default: Some("it's".into()),
        comment: r"a\b".into(),
        aggregation: None,
    };
    assert_eq!(
        modify_column(
            Dialect::Doris,
            &example().destination,
            "c",
            &SqlType::Text,
            &attributes
        ),
        r"ALTER TABLE `shop`.`orders` MODIFY COLUMN `c` STRING NOT NULL DEFAULT 'it\'s' COMMENT 'a\\b'"
    );
}

proptest! {
    #[test]
    fn a_name_or_comment_from_a_message_stays_text(name in r#"[a-z'"\\;, ()#/*-]{1,12}"#, comment in r#"[a-z'"`\\;\n()/*-]{0,12}"#) {
        let mut source = source(&[("key_column", "int"), (&name, "int")], &["key_column"]);
        source.columns[1].comment = Some(comment.clone());
        let Ok(statement) = create(&plan(Dialect::Doris), &source) else {
            prop_assert_ne!(name.trim(), &name);
            return Ok(());
        };
        let tokens: Vec<_> = Syntax::STATEMENT.tokens(&statement).skip(14).take(6).collect();
        prop_assert_eq!(tokens[0].kind, TokenKind::QuotedName);
        prop_assert_eq!(tokens[0].value(), name);
        prop_assert_eq!(tokens[4].kind, TokenKind::String);
        prop_assert_eq!(tokens[4].value(), one_line(&comment, 100));
        prop_assert_eq!(tokens[5].text, ")");
    }
}

#[test]
fn a_column_that_would_round_the_sources_values_does_not_fit() {
    let fit = |wanted: SqlType, actual: &str| {
        wanted.fit(&SqlType::parse(actual).unwrap(), Dialect::Doris)
    };
    for (wanted, actual) in [
        (SqlType::decimal(Some(65), 10), "decimal(10,2)"),
        (SqlType::Varchar(48), "datetime(6)"),
        (SqlType::UnsizedText, "date"),
        (SqlType::decimal(Some(20), 2), "double"),
        (SqlType::Integer(64), "double"),
    ] {
        assert_eq!(fit(wanted, actual), Fit::Conflict, "{actual}");
    }
    assert_eq!(
        fit(SqlType::Integer(32), "float"),
        Fit::Widen(SqlType::Double)
    );
    assert_eq!(fit(SqlType::Integer(32), "double"), Fit::Fits);
}
