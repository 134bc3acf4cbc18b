// A table that is too wide for its column is shown row by row, with each value under its heading.

function labelCells(table) {
  const headings = [];
  for (const row of table.tHead?.rows ?? []) {
    const cells = [...row.cells].flatMap((cell) => Array(cell.colSpan).fill(cell.textContent));
    cells.forEach((text, column) => (headings[column] = `${headings[column] ?? ""} ${text}`.trim()));
  }
  for (const row of table.tBodies[0]?.rows ?? []) {
    // From the right, because pandas leaves out an index that repeats the row above.
    [...row.cells].reverse().forEach((cell, column) => {
      cell.dataset.heading = headings.at(-1 - column) ?? "";
      cell.classList.toggle("long", cell.textContent.length > 30);
      cell.classList.toggle("blank", !cell.textContent.trim() && !cell.querySelector("img"));
    });
  }
}

addEventListener("DOMContentLoaded", () => {
  const tables = document.querySelectorAll("article table");
  tables.forEach(labelCells);
  let width;
  const fit = () => {
    if (width === innerWidth) return; // a phone changes its height as it scrolls
    width = innerWidth;
    for (const table of tables) {
      table.classList.remove("stacked");
      table.classList.toggle("stacked", table.parentElement.scrollWidth > table.parentElement.clientWidth);
    }
  };
  fit();
  addEventListener("resize", fit);
});
