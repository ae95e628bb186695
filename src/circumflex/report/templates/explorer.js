"use strict";
const byId = (id) => document.getElementById(id);
const facts = JSON.parse(byId("facts").textContent);
const LEFT = 72, RIGHT = 14, TOP = 10, BOTTOM = 46;
// The charts are drawn at the size at which they are shown, so that their text never shrinks.
let width = 0, height = 0;
const colour = (position) => facts.colours[position % facts.colours.length];
const brief = (value) => (value === null ? "none" : String(Number(value.toPrecision(4))));

function span(values, margin) {
  const known = values.filter((value) => value !== null);
  const low = Math.min(...known), high = Math.max(...known);
  const pad = (high - low) * margin || (high === low ? 0.5 : 0);
  return [low - pad, high + pad];
}

function roundTicks([low, high]) {
  const rough = (high - low) / (width / 90), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const ticks = [];
  for (let count = Math.ceil(low / step); count * step <= high; count++) {
    ticks.push([count * step, String(Number((count * step).toPrecision(10)))]);
  }
  return ticks;
}

// Clears a canvas, draws its axes, and gives the means to draw in the data's units.
function chart(id, across, up) {
  const canvas = byId(id), pen = canvas.getContext("2d");
  canvas.width = 2 * width;
  canvas.height = 2 * height;
  pen.scale(2, 2);
  const share = (value, [low, high]) => (value - low) / (high - low);
  const x = (value) => LEFT + share(value, across.range) * (width - LEFT - RIGHT);
  const y = (value) => height - BOTTOM - share(value, up.range) * (height - TOP - BOTTOM);
  Object.assign(pen, { font: "13px sans-serif", fillStyle: "#222", strokeStyle: "#999" });
  pen.strokeRect(LEFT, TOP, width - LEFT - RIGHT, height - TOP - BOTTOM);
  Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
  for (const [at, text] of up.ticks ?? roundTicks(up.range)) pen.fillText(text, LEFT - 6, y(at), 48);
  pen.textAlign = "center";
  for (const [at, text] of across.ticks ?? roundTicks(across.range)) {
    pen.fillText(text, x(at), height - BOTTOM + 14, 64);
  }
  pen.fillText(across.name, (LEFT + width) / 2, height - 10);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText(up.name, -(height - BOTTOM) / 2, 9);
  pen.restore();
  pen.rect(LEFT, TOP, width - LEFT - RIGHT, height - TOP - BOTTOM);
  pen.clip();
  const line = (xs, ys, hue, lineWidth) => {
    Object.assign(pen, { strokeStyle: hue, lineWidth });
    pen.beginPath();
    ys.forEach((value, i) => {
      if (value !== null) pen[ys[i - 1] === null ? "moveTo" : "lineTo"](x(xs[i]), y(value));
    });
    pen.stroke();
  };
  const dot = (at, value, hue, radius) => {
    if (at === null || value === null) return;
    pen.fillStyle = hue;
    pen.beginPath();
    pen.arc(x(at), y(value), radius, 0, 2 * Math.PI);
    pen.fill();
  };
  return { pen, line, dot };
}

function drawErrors(stop) {
  const stops = facts.values.map((_, i) => i), every = Math.ceil(stops.length / (width / 80));
  const ticks = stops.filter((i) => i % every === 0).map((i) => [i, facts.values[i]]);
  const range = span([...facts.training, ...facts.heldOut], 0.06);
  const across = { name: facts.parameter, range: span(stops, 0.04), ticks };
  const { line, dot } = chart("errors", across, { name: facts.error, range });
  line([facts.chosen, facts.chosen], range, "#bbb", 1);
  [facts.heldOut, facts.training].forEach((errors, i) => {
    line(stops, errors, colour(i), 2);
    dot(stop, errors[stop], colour(i), 6);
  });
}

function drawPicture(stop) {
  const { names, classes, ranges, size, points, shapes } = facts.picture;
  const shape = shapes[stop], outcomes = span(points.map((point) => point.at(-1)), 0.08);
  const shade = (value) => `hsl(202 100% ${92 - (70 * (value - outcomes[0])) / (outcomes[1] - outcomes[0])}%)`;
  const hue = classes.length ? colour : shade;
  const across = { name: names[0], range: ranges[0] };
  if (ranges.length === 1) {
    const ticks = classes.length ? classes.map((label, i) => [i, label]) : undefined;
    const { line, dot } = chart("picture", across, { name: names[1], range: outcomes, ticks });
    for (const [at, value] of points) dot(at, value, colour(classes.length ? value : 0) + "90", 2.5);
    const [low, high] = ranges[0];
    line(shape.map((_, i) => low + (i * (high - low)) / (size - 1)), shape, "#222", 2);
    return;
  }
  const { pen, dot } = chart("picture", across, { name: names[1], range: ranges[1] });
  const cells = new OffscreenCanvas(size, size), brush = cells.getContext("2d");
  shape.forEach((value, i) => {
    if (value === null) return;
    brush.fillStyle = hue(value);
    brush.fillRect(i % size, size - 1 - Math.floor(i / size), 1, 1);
  });
  Object.assign(pen, { globalAlpha: classes.length ? 0.22 : 0.8, imageSmoothingEnabled: false });
  pen.drawImage(cells, LEFT, TOP, width - LEFT - RIGHT, height - TOP - BOTTOM);
  pen.globalAlpha = 1;
  for (const [first, second, value] of points) dot(first, second, hue(value), 2.5);
}

function writeKey(id, entries) {
  for (const [text, hue] of entries) {
    const entry = document.createElement("span"), swatch = document.createElement("b");
    swatch.textContent = "\u25CF ";
    swatch.style.color = hue;
    entry.append(swatch, text);
    byId(id).append(entry, " ");
  }
}

function update() {
  const stop = Number(byId("slider").value);
  byId("value").textContent = facts.values[stop] + (stop === facts.chosen ? " (chosen)" : "");
  byId("training").textContent = brief(facts.training[stop]);
  byId("held-out").textContent = brief(facts.heldOut[stop]);
  byId("slider").setAttribute("aria-valuetext", byId("value").textContent);
  width = byId("errors").clientWidth;
  height = Math.round(0.8 * width);
  drawErrors(stop);
  if (facts.picture) drawPicture(stop);
}

writeKey("errors-key", [["held-out", colour(0)], ["training", colour(1)], ["chosen", "#bbb"]]);
if (facts.picture) {
  const { names, classes, ranges } = facts.picture;
  const shades = [[`low ${names.at(-1)}`, "hsl(202 100% 85%)"], ["high", "hsl(202 100% 25%)"]];
  const plain = ranges.length === 2 ? shades : [["rows", colour(0)], ["fit", "#222"]];
  writeKey("picture-key", classes.length ? classes.map((label, i) => [label, colour(i)]) : plain);
}
byId("slider").addEventListener("input", update);
addEventListener("resize", update);
// After Back, the browser restores the slider's position only once this script has run.
addEventListener("pageshow", update);
update();
