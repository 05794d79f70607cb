const axis = { gridcolor: "#edf0f4", zeroline: false, automargin: true };
const template = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 12, color: "#5f6b7c" },
    margin: { l: 50, r: 10, t: 10, b: 30 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "reversed" },
    showlegend: true,
    hovermode: "closest",
    xaxis: axis,
    yaxis: axis,
  },
};
for (const chart of document.querySelectorAll(".chart")) {
  const { data, layout } = JSON.parse(chart.dataset.figure);
  Plotly.newPlot(chart, data, { ...layout, template }, { displayModeBar: false, responsive: true });
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = heading.closest("table").tBodies[0];
    const key = (row) => JSON.parse(row.cells[heading.cellIndex].dataset.order);
    const rows = [...body.rows].map((row) => [key(row), row]);
    // A cell with no value comes last either way.
    rows.sort(([a], [b]) => (a === null) - (b === null) || sign * ((a > b) - (a < b)));
    body.append(...rows.map(([, row]) => row));
  });
}
