"use strict";
const PADDING = -32768;
const FAR_STEP = -128;
const MARK = "#ffd54a";
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const STEP_PX = 2;
const LONG_STEP_PX = 16;

function decode(parts) {
  const [near, far] = parts.map((text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0)).buffer);
  const values = new Int16Array(far);
  let [value, next] = [0, 0];
  return Float32Array.from(new Int8Array(near), (step) => {
    value = step === FAR_STEP ? values[next++] : value + step;
    return value === PADDING ? NaN : value;
  });
}

function windowed(values, [rows, columns], [low, high]) {
  const pixels = new ImageData(columns, rows);
  const scale = 255 / (high - low);
  for (let index = 0; index < values.length; index++) {
    const at = 4 * index;
    pixels.data[at] = pixels.data[at + 1] = pixels.data[at + 2] = (values[index] - low) * scale;
    pixels.data[at + 3] = 255;
  }
  const canvas = new OffscreenCanvas(columns, rows);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

// Round values from `low` to `high` inclusive, about five of them.
function ticks(low, high) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, index) => +((first + index) * step).toPrecision(6));
}

class Viewer {
  constructor(root) {
    this.find = (selector) => root.querySelector(selector);
    this.canvases = (selector) => root.querySelectorAll(selector);
    this.scan = JSON.parse(this.find("script").textContent);
    const { shape, pixelMm, zoomPx, flips, centre } = this.scan;
    this.centre = this.within(centre);
    for (const canvas of this.canvases("canvas")) {
      [canvas.height, canvas.width] = canvas.matches(".zoom") ? [zoomPx, zoomPx] : shape;
      canvas.style.scale = `${flips[1] ? -1 : 1} ${flips[0] ? -1 : 1}`;
      canvas.style.aspectRatio = (canvas.width * pixelMm[1]) / (canvas.height * pixelMm[0]);
    }
    for (const canvas of this.canvases(".whole")) {
      canvas.onpointerdown = canvas.onpointermove = (event) => {
        if (!event.buttons) return;
        const box = canvas.getBoundingClientRect();
        this.centreOn([(event.offsetY / box.height) * shape[0], (event.offsetX / box.width) * shape[1]]);
      };
      canvas.onkeydown = (event) => {
        if (!(event.key in ARROWS) || event.altKey || event.ctrlKey || event.metaKey) return;
        event.preventDefault();
        const step = event.shiftKey ? LONG_STEP_PX : STEP_PX;
        this.centreOn(this.centre.map((at, axis) => at + ARROWS[event.key][axis] * (flips[axis] ? -step : step)));
      };
    }
    this.find(".slice").onchange = () => this.load();
    this.find(".window").onchange = () => this.applyWindow();
    this.find(".wipe").oninput = this.find(".regions").onchange = this.find(".patches").onchange = () => this.draw();
    this.load();
  }

  // The nearest centre at which the whole zoom is inside the image.
  within(place) {
    const { shape, zoomPx } = this.scan;
    const half = zoomPx >> 1;
    return place.map((at, axis) => Math.max(half, Math.min(Math.floor(at), shape[axis] - zoomPx + half)));
  }

  centreOn(place) {
    this.centre = this.within(place);
    this.draw();
  }

  load() {
    this.slice = this.scan.slices[this.find(".slice").selectedIndex];
    this.images = Object.fromEntries(Object.entries(this.slice.images).map(([name, parts]) => [name, decode(parts)]));
    this.applyWindow();
  }

  applyWindow() {
    const { shape, differenceHu } = this.scan;
    const limits = this.find(".window").value.split(",").map(Number);
    const removed = this.images.input.map((value, index) => value - this.images.denoised[index]);
    this.pictures = { difference: windowed(removed, shape, [-differenceHu, differenceHu]) };
    for (const [name, values] of Object.entries(this.images)) this.pictures[name] = windowed(values, shape, limits);
    this.draw();
  }

  draw() {
    const { zoomPx } = this.scan;
    const [top, left] = this.centre.map((at) => at - (zoomPx >> 1));
    for (const canvas of this.canvases(".zoom")) {
      canvas.getContext("2d").drawImage(this.pictures[canvas.dataset.shows], -left, -top);
    }
    for (const canvas of this.canvases(".whole")) {
      const context = canvas.getContext("2d");
      if (canvas.dataset.shows === "wipe") this.drawWipe(context);
      else this.drawDifference(context);
      context.strokeStyle = context.fillStyle = MARK;
      context.strokeRect(left + 0.5, top + 0.5, zoomPx - 1, zoomPx - 1);
      for (const x of [left - 6, left + zoomPx]) context.fillRect(x, this.centre[0], 6, 1);
    }
    this.drawProfile(left);
    const marked = this.find(".patches").checked ? " Red marks tiles where little was removed." : "";
    this.find(".showing").textContent =
      `Slice ${this.slice.label}. Window: ${this.find(".window").selectedOptions[0].text}.${marked}`;
  }

  drawWipe(context) {
    const [rows, columns] = this.scan.shape;
    const width = Math.round((this.find(".wipe").value / 100) * columns);
    const [start, split] = this.scan.flips[1] ? [columns - width, columns - width] : [0, width];
    context.drawImage(this.pictures.denoised, 0, 0);
    context.drawImage(this.pictures.input, start, 0, width, rows, start, 0, width, rows);
    context.fillStyle = "#fff";
    context.fillRect(split, 0, 1, rows);
    context.strokeStyle = "#4be08f";
    for (const [row, column, size] of this.find(".regions").checked ? this.slice.regions : []) {
      context.strokeRect(column + 0.5, row + 0.5, size - 1, size - 1);
    }
  }

  drawDifference(context) {
    context.drawImage(this.pictures.difference, 0, 0);
    context.fillStyle = "#ff302855";
    for (const [row, column, size] of this.find(".patches").checked ? this.slice.patches : []) {
      context.fillRect(column, row, size, size);
    }
  }

  drawProfile(left) {
    const { shape, zoomPx, pixelMm, flips } = this.scan;
    const [row, column] = this.centre;
    const start = row * shape[1] + left;
    const lines = Object.entries(this.images).map(([name, image]) => [name, [...image.subarray(start, start + zoomPx)]]);
    const values = lines.flatMap(([, line]) => line).filter(Number.isFinite);
    const levels = values.length ? ticks(Math.min(...values), Math.max(...values, Math.min(...values) + 5)) : [];
    const lengthMm = zoomPx * pixelMm[1];
    const x = (index) => (100 * ((flips[1] ? zoomPx - 1 - index : index) + 0.5)) / zoomPx;
    const y = (value) => (100 * (levels.at(-1) - value)) / (levels.at(-1) - levels[0]);
    const grid = levels.map((value) =>
      `<line x2="100%" y1="${y(value)}%" y2="${y(value)}%"/><text x="-6" y="${y(value)}%" dy="4" text-anchor="end">${value}</text>`);
    const scale = ticks(0, lengthMm).filter((mm) => mm <= lengthMm).map((mm) => [mm, (100 * mm) / lengthMm]).map(([mm, at]) =>
      `<line x1="${at}%" x2="${at}%" y2="100%"/><text x="${at}%" y="100%" dy="18" text-anchor="middle">${mm}</text>`);
    const curves = lines.map(([name, line]) => {
      const points = line.flatMap((value, index) => (Number.isFinite(value) ? [x(index), y(value)] : []));
      return `<polyline class="${name}" points="${points.join(" ")}"/>`;
    });
    this.find(".profile").innerHTML = `${grid.join("")}${scale.join("")}
      <text x="-6" y="-14" text-anchor="end">HU</text><text x="50%" y="100%" dy="35" text-anchor="middle">Distance (mm)</text>
      <svg viewBox="0 0 100 100" preserveAspectRatio="none" overflow="visible">${curves.join("")}</svg>`;
    const [before, after] = ["input", "denoised"].map((name) => this.images[name][row * shape[1] + column]);
    const there = Number.isFinite(before + after) ? `${before} HU before and ${after} HU after` : "padding";
    this.find(".place").textContent = `The zoom is centred on row ${row + 1}, column ${column + 1}: ${there}.`;
  }
}

for (const root of document.querySelectorAll(".viewer")) new Viewer(root);
