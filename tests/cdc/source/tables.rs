//! The source tables: each column's type on both sides, the values that it takes, and how to read it back.

use super::Engine;

/// The jobs' `load.timeZone`. No server has it by default.
pub const TIME_ZONE: &str = "+05:30";

pub struct Table {
    pub name: String,
    /// The first so many columns are the primary key.
    pub keys: usize,
    pub columns: Vec<Column>,
    /// Run once the table is there.
    pub setup: &'static str,
}

#[derive(Clone, Copy)]
pub struct Column {
    pub name: &'static str,
    pub source_type: &'static str,
    pub warehouse_type: &'static str,
    /// SQL literals. `#` stands for any digit, `?` for any but 0, and `LARGE` for 12,000 hexadecimal digits.
    pub values: &'static [&'static str],
    /// The source's SQL for what the warehouse should hold, with `{}` for the column.
    pub read: &'static str,
}
pub fn column(
    name: &'static str,
    source_type: &'static str,
    warehouse_type: &'static str,
    values: &'static [&'static str],
) -> Column {
    Column {
        name,
        source_type,
        warehouse_type,
        values,
        read: "{}",
    }
}

impl Column {
    fn read(self, read: &'static str) -> Self {
        Self { read, ..self }
    }
}

const INT: &[&str] = &["-2147483648", "2147483647", "0", "?#####"];
const BIGINT: &[&str] = &[
    "-9223372036854775808",
    "9223372036854775807",
    "?###############",
];
const FLOAT: &[&str] = &["0", "-?.#", "0.1", "?##.##", "1.5e30"];
const DOUBLE: &[&str] = &[
    "0",
    "-?.##############",
    "1.7976931348623157e308",
    "2.5e-300",
];
const PRICE: &[&str] = &["0", "-0.0?", "?#######.##", "-99999999.99", "-26588.24"];
const WIDE: &[&str] = &["?###########################.##########", "-0.000000000?"];
const DATE: &[&str] = &[
    "'1000-01-01'",
    "'1969-12-31'",
    "'2024-02-29'",
    "'20##-0?-1#'",
    "'9999-12-31'",
];
const SECONDS: &[&str] = &[
    "'1000-01-01 00:00:00'",
    "'1969-12-31 23:59:59'",
    "'20##-0?-1# 1#:3#:4#'",
];
const MILLIS: &[&str] = &["'1969-12-31 23:59:59.999'", "'20##-0?-1# 1#:3#:4#.###'"];
const MICROS: &[&str] = &[
    "'1969-12-31 23:59:59.999999'",
    "'20##-0?-1# 1#:3#:4#.######'",
    "'9999-12-31 23:59:59.999999'",
];
const TEXT: &[&str] = &[
    "''",
    "'plain ####'",
    "'null'",
    r"'\N'",
    r#"'it''s "quoted", with a \ and a comma'"#,
    "'two\nlines\tand a tab'",
    "'店铺 Ünïcödé 🛒'",
    "' padded '",
    "'1234'",
];
const JSON: &[&str] = &[
    r#"'{"a": ?#, "b": [true, null, "店"], "c": {"d": "e\"f"}}'"#,
    "'[1, 2.5, []]'",
    "'{}'",
];

/// A key of two columns, and in PostgreSQL the default replica identity.
pub fn lines(name: &str) -> Table {
    Table {
        name: name.into(),
        keys: 2,
        columns: vec![
            column("id", "BIGINT", "BIGINT", &[]),
            column("sku", "VARCHAR(16)", "VARCHAR(64)", &["'sku-#'", "'货-#'"]),
            column("quantity", "INT", "INT", INT),
            column("price", "DECIMAL(10,2)", "DECIMAL(10,2)", PRICE),
            column("Note", "VARCHAR(64)", "VARCHAR(256)", TEXT),
        ],
        setup: "",
    }
}

/// A table with room for a large value, and PostgreSQL's default replica identity.
pub fn documents(name: &str) -> Table {
    Table {
        name: name.into(),
        keys: 1,
        columns: vec![
            column("id", "BIGINT", "BIGINT", &[]),
            column("version", "INT", "INT", INT),
            column("body", "TEXT", "STRING", TEXT),
        ],
        setup: "",
    }
}

#[rustfmt::skip]
fn mysql_types() -> Table {
    let base64 = "REPLACE(TO_BASE64({}), CHAR(10), '')";
    let columns = vec![
        column("id", "BIGINT", "BIGINT", &[]),
        column("c_tinyint", "TINYINT", "TINYINT", &["-128", "127", "?#"]),
        column("c_tinyint_u", "TINYINT UNSIGNED", "SMALLINT", &["0", "255"]),
        column("c_smallint", "SMALLINT", "SMALLINT", &["-32768", "32767", "?###"]),
        column("c_mediumint_u", "MEDIUMINT UNSIGNED", "INT", &["16777215", "?###"]),
        column("c_int", "INT", "INT", INT),
        column("c_int_u", "INT UNSIGNED", "BIGINT", &["4294967295", "?###"]),
        column("c_bigint", "BIGINT", "BIGINT", BIGINT),
        column("c_bigint_u", "BIGINT UNSIGNED", "LARGEINT", &["18446744073709551615", "9223372036854775808", "#"]),
        column("c_boolean", "BOOLEAN", "TINYINT", &["TRUE", "FALSE"]),
        column("c_bit", "BIT(1)", "BOOLEAN", &["0", "1"]).read("{} + 0"),
        column("c_bits", "BIT(12)", "BIGINT", &["0", "5", "4095", "?##"]).read("{} + 0"),
        column("c_bits_64", "BIT(64)", "LARGEINT", &["18446744073709551615", "?########"]).read("CAST({} AS UNSIGNED)"),
        column("c_float", "FLOAT", "FLOAT", FLOAT),
        column("c_double", "DOUBLE", "DOUBLE", DOUBLE),
        column("c_decimal", "DECIMAL(10,2)", "DECIMAL(10,2)", PRICE),
        column("c_decimal_38", "DECIMAL(38,10)", "DECIMAL(38,10)", WIDE),
        column("c_date", "DATE", "DATE", DATE),
        column("c_datetime", "DATETIME", "DATETIME", SECONDS),
        column("c_datetime_3", "DATETIME(3)", "DATETIME(3)", MILLIS),
        column("c_datetime_6", "DATETIME(6)", "DATETIME(6)", MICROS),
        column("c_timestamp", "TIMESTAMP(6) NULL", "DATETIME(6)", &["'1970-01-01 00:00:01'", "'202#-0?-1# 1#:3#:4#.######'"])
            .read("CONVERT_TZ({}, '+00:00', '+05:30')"),
        column("c_time", "TIME(6)", "VARCHAR(32)", &["'00:00:00'", "'1#:3#:4#.######'", "'838:59:59'", "'-0?:30:00.5'"]),
        column("c_year", "YEAR", "SMALLINT", &["1901", "20##", "2155"]),
        column("c_char", "CHAR(8)", "VARCHAR(32)", &["''", "'ab#'", "'店'"]),
        column("c_varchar", "VARCHAR(64)", "VARCHAR(256)", TEXT),
        column("c_default", "VARCHAR(16) DEFAULT 'fallback'", "VARCHAR(64)", &["DEFAULT", "NULL", "'set #'"]),
        column("c_text", "MEDIUMTEXT", "STRING", &["'LARGE'", "'short'"]),
        column("c_varbinary", "VARBINARY(16)", "VARCHAR(64)", &["X''", "X'00ff0a##'"]).read(base64),
        column("c_blob", "BLOB", "STRING", &["X'LARGE'", "X'00'"]).read(base64),
        column("c_json", "JSON", "JSON", JSON),
        column("c_enum", "ENUM('new','paid','sent')", "VARCHAR(16)", &["'new'", "'paid'", "'sent'"]),
        column("c_set", "SET('a','b','c')", "VARCHAR(16)", &["''", "'a'", "'a,c'"]),
    ];
    Table { name: "all_types".into(), keys: 1, columns, setup: "" }
}

#[rustfmt::skip]
fn postgres_types() -> Table {
    let base64 = "translate(encode({}, 'base64'), chr(10), '')";
    let json = "to_json({})";
    let columns = vec![
        column("id", "bigint", "BIGINT", &[]),
        column("c_smallint", "smallint", "SMALLINT", &["-32768", "32767", "?###"]),
        column("c_int", "integer", "INT", INT),
        column("c_bigint", "bigint", "BIGINT", BIGINT),
        column("c_boolean", "boolean", "BOOLEAN", &["true", "false"]).read("{}::int"),
        column("c_bits", "bit(12)", "BIGINT", &["5::bit(12)", "4095::bit(12)", "?##::bit(12)"]).read("{}::bigint"),
        column("c_real", "real", "FLOAT", FLOAT),
        column("c_double", "double precision", "DOUBLE", DOUBLE),
        column("c_decimal", "numeric(10,2)", "DECIMAL(10,2)", PRICE),
        column("c_decimal_38", "numeric(38,10)", "DECIMAL(38,10)", WIDE),
        column("c_numeric", "numeric", "DECIMAL(38,10)", &["0", "?#.##", "-0.00000?", "?0000000000"]),
        column("c_date", "date", "DATE", DATE),
        column("c_timestamp_3", "timestamp(3)", "DATETIME(3)", MILLIS),
        column("c_timestamp", "timestamp", "DATETIME(6)", MICROS),
        column("c_timestamptz", "timestamptz", "DATETIME(6)", &["'1969-12-31 23:59:59.5-08'", "'20##-0?-1# 1#:3#:4#.######+0#'"])
            .read("({} AT TIME ZONE INTERVAL '+05:30')"),
        column("c_time", "time", "VARCHAR(32)", &["'00:00:00'", "'1#:3#:4#.######'", "'24:00:00'"]),
        column("c_interval", "interval", "BIGINT", &["'? days 0?:00:00.25'", "'-?# minutes'"])
            .read("(extract(epoch FROM {}) * 1000000)::bigint"),
        column("c_varchar", "varchar(64)", "VARCHAR(256)", TEXT),
        column("c_default", "varchar(16) DEFAULT 'fallback'", "VARCHAR(64)", &["DEFAULT", "NULL", "'set #'"]),
        column("c_text", "text", "STRING", &["'LARGE'", "'short'"]),
        column("c_bytea", "bytea", "STRING", &[r"'\xLARGE'", r"'\x00ff0a'", "''"]).read(base64),
        column("c_json", "json", "JSON", JSON),
        column("c_jsonb", "jsonb", "JSON", &[r#"'{"large": "LARGE"}'"#, "'[1, {}]'"]),
        column("c_uuid", "uuid", "VARCHAR(36)", &["'a0eebc99-9c0b-4ef8-bb6d-############'"]),
        column("c_enum", "mood", "VARCHAR(16)", &["'sad'", "'happy'"]),
        column("c_inet", "inet", "VARCHAR(64)", &["'192.0.2.?/24'"]),
        column("c_hstore", "hstore", "JSON", &["'a=>#, b=>NULL'", "'large=>LARGE'"]).read("hstore_to_json({})"),
        column("c_ints", "integer[]", "ARRAY<INT>", &["'{}'", "'{1,NULL,-?#}'", "ARRAY(SELECT hashint4(n + ?##) FROM generate_series(1, 1500) n)"]).read(json),
        column("c_texts", "text[]", "ARRAY<STRING>", &[r#"'{"a,b","店",NULL}'"#, "'{LARGE}'"]).read(json),
        column("c_dates", "date[]", "ARRAY<DATE>", &["'{2024-02-29,19##-0?-1#}'"]).read(json),
        column("c_prices", "numeric(8,2)[]", "ARRAY<DECIMAL(8,2)>", &["'{12.34,-0.0?,NULL}'"]).read(json),
    ];
    // Without this, an update does not carry the large values that it leaves as they are.
    Table { name: "all_types".into(), keys: 1, columns, setup: "ALTER TABLE all_types REPLICA IDENTITY FULL;" }
}

pub fn tables(engine: Engine) -> Vec<Table> {
    match engine {
        Engine::MySql => vec![mysql_types(), lines("order_lines")],
        Engine::Postgres => vec![postgres_types(), lines("order_lines")],
    }
}

impl Table {
    pub fn source_definition(&self, engine: Engine) -> String {
        let columns = self.list(self.columns.len(), |column| {
            format!("{} {}", engine.quote(column.name), column.source_type)
        });
        let key = self.list(self.keys, |column| engine.quote(column.name));
        let Self { name, setup, .. } = self;
        format!("CREATE TABLE {name} ({columns}, PRIMARY KEY ({key})); {setup}")
    }

    /// What follows `CREATE TABLE NAME`. The names are in lower case, whatever the source's are.
    pub fn warehouse_definition(&self, is_starrocks: bool) -> String {
        let columns = self.columns.iter().enumerate().map(|(index, column)| {
            let kind = match column.warehouse_type {
                kind if is_starrocks && kind.starts_with("DATETIME") => "DATETIME",
                kind => kind,
            };
            let null = if index < self.keys { " NOT NULL" } else { "" };
            format!("{} {kind}{null}", column.name.to_lowercase())
        });
        let columns = columns.collect::<Vec<_>>().join(", ");
        let key = self.list(self.keys, |column| column.name.into());
        let model = if is_starrocks { "PRIMARY" } else { "UNIQUE" };
        format!("({columns}) {model} KEY ({key})")
    }

    /// The first `count` columns, with commas between.
    pub fn list(&self, count: usize, item: impl FnMut(&Column) -> String) -> String {
        let items: Vec<_> = self.columns[..count].iter().map(item).collect();
        items.join(", ")
    }
}
