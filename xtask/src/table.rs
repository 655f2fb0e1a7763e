//! Markdown tables that also line up in a terminal.

/// Lays out `rows`, the first being the header. Columns for which `is_text` is false align right.
pub(crate) fn markdown(rows: &[Vec<String>], is_text: impl Fn(usize) -> bool) -> String {
    let escape = |cell: &String| cell.replace('|', "\\|").replace(char::is_control, " ");
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(escape).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).map(|column| width(column).unwrap_or(0)).collect();

    let line = |cell: &dyn Fn(usize, usize) -> String| {
        let cells = widths.iter().enumerate().map(|(column, &width)| cell(column, width.max(3)));
        format!("| {} |\n", cells.collect::<Vec<_>>().join(" | "))
    };
    let padded = |row: &Vec<String>| {
        line(&|column, width| match is_text(column) {
            true => format!("{:<width$}", row[column]),
            false => format!("{:>width$}", row[column]),
        })
    };
    let rule =
        line(&|column, width| format!("{:->width$}", if is_text(column) { "" } else { ":" }));
    [padded(&rows[0]), rule].into_iter().chain(rows[1..].iter().map(padded)).collect()
}
