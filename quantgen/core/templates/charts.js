// Draws a page's charts. Those of class "timed" share one range of dates, and fit their heights to it.
"use strict";
document.body.classList.add("live");
const timed = [];
let range = null;  // [from, to] in milliseconds; null for all dates

function draw(chart, figure) {
  // On a phone a swipe has to scroll the page.
  const touch = matchMedia("(pointer: coarse), (max-width: 600px)").matches;
  figure.layout.dragmode = touch ? false : "zoom";
  if (innerWidth < 600) figure.layout.margin = {...figure.layout.margin, l: 44, r: 6};
  const isTimed = chart.classList.contains("timed"), isNew = !timed.includes(chart);
  const options = {responsive: true, displayModeBar: isTimed ? false : "hover", displaylogo: false};
  if (isTimed) {
    figure.layout.yaxis = {...figure.layout.yaxis, fixedrange: true};
    options.doubleClick = false;
  }
  return Plotly.react(chart, figure.data, figure.layout, options).then(() => {
    if (!isTimed) return;
    if (isNew) {
      timed.push(chart);
      chart.on("plotly_relayout", change => {
        if ("xaxis.range[0]" in change) setRange([0, 1].map(end => utc(change[`xaxis.range[${end}]`])));
      });
      chart.addEventListener("dblclick", () => setRange(null));
      chart.on("plotly_doubleclick", () => setRange(null));
    }
    return fit(chart);
  });
}

function utc(stamp) {
  return typeof stamp === "number" ? stamp : Date.parse(stamp.length > 10 ? stamp.replace(" ", "T") + "Z" : stamp);
}

function stamp(time) {
  return new Date(time).toISOString().slice(0, -1).replace("T", " ");
}

function heights(chart) {
  const isLog = chart.layout.yaxis.type === "log";
  let low = Infinity, high = -Infinity;
  for (const {type, fill, x, y, visible} of chart._fullData) {
    if (type === "heatmap") return null;
    if (visible !== true) continue;
    if (type === "bar" || fill === "tozeroy") { low = Math.min(low, 0); high = Math.max(high, 0); }
    for (let at = 0; at < x.length; at++) {
      const height = isLog ? Math.log10(y[at]) : y[at];
      if (x[at] < range[0] || x[at] > range[1] || !Number.isFinite(height)) continue;
      low = Math.min(low, height);
      high = Math.max(high, height);
    }
  }
  const room = 0.06 * (high - low);
  return high > low ? [low - room, high + room] : null;
}

function fit(chart) {
  const change = {"xaxis.range": (range ?? window.allDates).map(stamp)}, fitted = range && heights(chart);
  if (fitted) change["yaxis.range"] = fitted;
  else if (chart.data[0]?.type !== "heatmap") change["yaxis.autorange"] = true;
  if (chart.layout.yaxis.type === "log") {
    chart.logStep ??= chart.layout.yaxis.dtick;
    change["yaxis.dtick"] = fitted ? null : chart.logStep;
  }
  return Plotly.relayout(chart, change);
}

function setRange(chosen) {
  range = chosen;
  document.dispatchEvent(new Event("range"));
  return Promise.all(timed.map(fit));
}

addEventListener("DOMContentLoaded", () => {
  const charts = [...document.querySelectorAll(".chart:has(> script)")];
  Promise.all(charts.map(chart => draw(chart, JSON.parse(chart.firstElementChild.textContent))))
    .then(() => document.body.classList.add("drawn"));
});
