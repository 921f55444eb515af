// The range selector, the fills on a symbol's prices, and the tables. inspection.py packs what they read.
"use strict";
const DAY = 864e5, PAGE = 15, MOST_MARKS = 4000, MOST_POINTS = 10000;
const ARRAYS = {bar: Int32Array, word: Int32Array, money: Float64Array, number: Float32Array, percent: Float32Array};
const report = JSON.parse(document.getElementById("inspection").textContent);
const times = unpack(report.times, Float64Array);
window.allDates = times.length > 1 ? [times[0], times.at(-1)] : [times[0] - DAY, times[0] + DAY];

function unpack(text, Kind) {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Kind(bytes.buffer);
}

const formatter = options => new Intl.NumberFormat("en-US", options).format;
const cents = {minimumFractionDigits: 2, maximumFractionDigits: 2}, whole = formatter({});
const FORMATS = {
  bar: bar => bar < 0 ? "" : stamp(times[bar]).slice(0, report.intraday ? 19 : 10),
  money: formatter(cents),
  number: formatter({maximumSignificantDigits: 7}),
  percent: formatter({style: "percent", ...cents}),
};
const isInRange = bar => !range || times[bar] >= range[0] && times[bar] <= range[1];

function columnsOf(name) {
  return report[name].columns.map(column => ({...column, values: unpack(column.values, ARRAYS[column.kind])}));
}

function rowsWhere(count, keep) {
  const rows = new Uint32Array(count);
  let kept = 0;
  for (let row = 0; row < count; row++) if (keep(row)) rows[kept++] = row;
  return rows.subarray(0, kept);
}

function element(tag, text, onclick) {
  return Object.assign(document.createElement(tag), {textContent: text, onclick});
}

// The range selector.
const [from, to] = ["from", "to"].map(id => document.getElementById(id));
const showRange = () => { [from.value, to.value] = (range ?? allDates).map(time => stamp(time).slice(0, 10)); };
document.getElementById("reset").onclick = () => setRange(null);
for (const button of document.querySelectorAll("[data-days]")) {
  const span = button.dataset.days * DAY;
  button.hidden = span >= allDates[1] - allDates[0];
  button.onclick = () => setRange([allDates[1] - span, allDates[1]]);
}
from.onchange = to.onchange = () => {
  if (from.valueAsNumber <= to.valueAsNumber && to.valueAsNumber + DAY > allDates[0] && from.value >= "1000") {
    setRange([from.valueAsNumber, to.valueAsNumber + DAY - 1]);
  }
};
document.addEventListener("range", showRange);
showRange();

// One symbol's prices, with the fills in the range.
const fills = columnsOf("fills"), pane = document.getElementById("symbol"), chooser = pane.querySelector("select");
const prices = new Map(report.prices.series.map(([symbol, ...closes]) => [symbol, closes]));
for (const symbol of [...prices.keys()].sort()) chooser.add(new Option(symbol, symbol));

function extremes(bars, close) {
  if (bars.length <= MOST_POINTS) return Array.from(bars);
  const step = Math.ceil(2 * bars.length / MOST_POINTS), kept = [];
  for (let first = 0; first < bars.length; first += step) {
    let low = bars[first], high = low;
    for (const bar of bars.subarray(first, first + step)) {
      if (close[bar] < close[low] || Number.isNaN(close[low])) low = bar;
      if (close[bar] > close[high] || Number.isNaN(close[high])) high = bar;
    }
    kept.push(Math.min(low, high), Math.max(low, high));
  }
  return kept;
}

function drawSymbol() {
  const [bar, symbol, shares, price, value, reason] = fills, code = symbol.words.indexOf(chooser.value);
  const [close, real] = prices.get(chooser.value).map(packed => packed && unpack(packed, Float32Array));
  const own = rowsWhere(bar.values.length, row => symbol.values[row] === code && isInRange(bar.values[row]));
  const marked = Array.from(own.sort((a, b) => Math.abs(value.values[b]) - Math.abs(value.values[a])).subarray(0, MOST_MARKS));
  const bars = extremes(rowsWhere(times.length, isInRange), close);
  const line = {
    name: "close", mode: "lines", x: bars.map(at => times[at]), y: bars.map(at => close[at]),
    line: {color: "#8a93a0", width: 1.2}, connectgaps: true, hovertemplate: "%{x}: %{y:,.6~r}<extra></extra>",
  };
  const marks = [["bought", 1, "triangle-up", "#2a8c6a"], ["sold", -1, "triangle-down", "#c8503c"]].map(([name, sign, shape, color]) => {
    const rows = marked.filter(row => sign * shares.values[row] > 0);
    return {
      name, mode: "markers", marker: {symbol: shape, color, size: 8}, hovertemplate: "%{x}: %{text}<extra></extra>",
      x: rows.map(row => times[bar.values[row]]),
      y: rows.map(row => price.values[row] * (real && close[bar.values[row]] / real[bar.values[row]] || 1)),
      text: rows.map(row => `${name} ${FORMATS.number(Math.abs(shares.values[row]))} at ` +
        `${FORMATS.number(price.values[row])}, ${reason.words[reason.values[row]]}`),
    };
  });
  const first = JSON.parse(document.querySelector(".chart > script").textContent).layout;
  const words = own.length > MOST_MARKS ? `The largest ${whole(MOST_MARKS)} of ${whole(own.length)} fills: zoom in for the rest.` : `${whole(own.length)} fills.`;
  pane.querySelector("span").textContent = `${words} ${report.prices.left_out}`;
  return draw(pane.querySelector(".chart"), {data: [line, ...marks], layout: {...first, yaxis: {}, hovermode: "closest"}});
}

pane.hidden = !prices.size;
if (prices.size) {
  chooser.value = report.prices.series[0][0];
  chooser.onchange = drawSymbol;
  document.addEventListener("range", drawSymbol);
  drawSymbol();
}

// A table of any length: only the page that is shown is in the document. Its first columns are a date and a symbol.
function table(name, columns, sortedBy, inRange) {
  const section = document.getElementById(name), search = section.querySelector("input"), grid = section.querySelector("table");
  const [previous, next] = section.querySelectorAll(".controls button"), heads = grid.createTHead().insertRow();
  const body = grid.createTBody();
  let rows, words, page = 0, direction = -1;

  function select() {
    const wanted = search.value.trim().toLowerCase(), symbol = columns[1];
    const names = symbol.words.map(word => word.toLowerCase()), isExact = names.includes(wanted);
    const matches = names.map(word => isExact ? word === wanted : word.includes(wanted));
    let keep;
    [keep, words] = inRange();
    rows = rowsWhere(symbol.values.length, row => matches[symbol.values[row]] && keep(row));
    const keys = Float64Array.from(columns[sortedBy].values);
    for (const row of rows) keys[row] = Number.isNaN(keys[row]) ? Number.MAX_VALUE : direction * keys[row];
    rows.sort((a, b) => keys[a] - keys[b]);
    [...heads.cells].forEach((head, at) => { head.ariaSort = at !== sortedBy ? null : direction > 0 ? "ascending" : "descending"; });
    turnTo(0);
  }

  function turnTo(number) {
    page = number;
    const first = page * PAGE, shown = rows.subarray(first, first + PAGE);
    body.replaceChildren();
    for (const row of shown) {
      const line = body.insertRow();
      columns.forEach(({kind, values, words}, at) => {
        const text = kind === "word" ? words[values[row]] : Number.isNaN(values[row]) ? "" : FORMATS[kind](values[row]);
        const choose = () => { chooser.value = text; drawSymbol(); pane.scrollIntoView({block: "center"}); };
        const cell = line.appendChild(document.createElement(at ? "td" : "th"));
        cell.append(at === 1 && prices.has(text) ? element("button", text, choose) : text);
      });
    }
    previous.disabled = !page;
    next.disabled = first + PAGE >= rows.length;
    const place = rows.length ? `${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(rows.length)}` : "None";
    section.querySelector("span").textContent = `${place} ${words}. ${report[name].left_out}`;
  }

  columns.forEach(({label, kind}, at) => heads.appendChild(document.createElement("th")).append(element("button", label, () => {
    direction = at === sortedBy ? -direction : kind === "word" ? 1 : -1;
    sortedBy = at;
    select();
  })));
  previous.onclick = () => turnTo(page - 1);
  next.onclick = () => turnTo(page + 1);
  search.oninput = select;
  document.addEventListener("range", select);
  select();
}

const trades = columnsOf("trades"), holdings = columnsOf("holdings");
table("fills", fills, 0, () => [row => isInRange(fills[0].values[row]), "on these dates"]);
table("trades", trades, 0, () => {
  const entered = trades[0].values, left = trades[3].values;
  return [row => !range || times[entered[row]] <= range[1] && (left[row] < 0 || times[left[row]] >= range[0]), "held on these dates"];
});
table("holdings", holdings, 4, () => {
  const bar = report.holdings.bars.findLast(each => !range || times[each] <= range[1]) ?? report.holdings.bars[0];
  return [row => holdings[0].values[row] === bar, `at the close of ${FORMATS.bar(bar)}`];
});
