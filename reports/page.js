"use strict";

// Plotly reads tags and entities in any text. Only our own templates may have them.
function asText(value, key = "") {
  if (typeof value === "string") {
    if (key.endsWith("template")) return value;
    return value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  }
  if (Array.isArray(value)) return value.map((item) => asText(item, key));
  if (value === null || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, asText(item, name)]));
}

const AXIS = {
  automargin: true, zeroline: false, gridcolor: "#edf0f5", exponentformat: "SI", ticklabelstandoff: 4,
  title: { standoff: 8, font: { size: 12 } },
};
const LOOK = {
  font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#475467" },
  margin: { l: 8, r: 12, t: 12, b: 8 },
  legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", font: { size: 11 } },
  hovermode: "closest", bargap: 0.06, xaxis: AXIS, yaxis: AXIS,
};

function drawChart(element, traces, layout) {
  for (const trace of traces) {
    const labels = trace.meta?.labels;
    if (labels) trace.text = labels.map((row) => labels.map((column) => `${row} predicted as ${column}`));
  }
  // On a touch screen, a drag has to scroll the page.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["resetScale2d", "toImage"]] };
  return Plotly.react(element, asText(traces), { ...asText(layout), dragmode, template: { layout: LOOK } }, config);
}

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = (first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    if (!heading.classList.contains("number")) {
      return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    }
    // Rows without a number stay last either way.
    const [x, y] = [a, b].map((cell) => Number(cell.dataset.order));
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y);
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(compare));
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest(".sortable th");
  if (heading) sortBy(heading);
  event.target.closest("td.long")?.classList.toggle("open");
});

(async () => {
  for (const holder of document.querySelectorAll("figure > script[type='application/json']")) {
    const element = holder.previousElementSibling, data = JSON.parse(holder.textContent);
    const widget = widgets[element.dataset.widget];
    await (widget ? widget(element, data) : drawChart(element, data.traces, data.layout));
    // The page stays usable while the later charts are drawn.
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = "yes";
})();
