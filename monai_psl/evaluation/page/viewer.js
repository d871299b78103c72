"use strict";
const PADDING = -32768;
const MARK = "#ffd54a";

async function decode(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const values = new Int16Array(await new Response(inflated).arrayBuffer());
  return Float32Array.from(values, (value) => (value === PADDING ? NaN : value));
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

class Viewer {
  constructor(root) {
    this.find = (selector) => root.querySelector(selector);
    this.canvases = (selector) => root.querySelectorAll(selector);
    this.scan = JSON.parse(this.find("script").textContent);
    const { shape, pixelMm, zoomPx, slices, flips } = this.scan;
    for (const canvas of this.canvases("canvas")) {
      [canvas.height, canvas.width] = canvas.matches(".zoom") ? [zoomPx, zoomPx] : shape;
      canvas.style.scale = `${flips[1] ? -1 : 1} ${flips[0] ? -1 : 1}`;
      canvas.style.aspectRatio = (canvas.width * pixelMm[1]) / (canvas.height * pixelMm[0]);
    }
    for (const canvas of this.canvases(".whole")) {
      canvas.onpointerdown = canvas.onpointermove = (event) => {
        if (!event.buttons) return;
        const box = canvas.getBoundingClientRect();
        this.centre = [(event.offsetY / box.height) * shape[0], (event.offsetX / box.width) * shape[1]];
        this.draw();
      };
    }
    this.find(".slice").selectedIndex = (slices.length - 1) >> 1;
    this.find(".slice").onchange = () => this.load();
    this.find(".window").onchange = () => this.applyWindow();
    this.find(".wipe").oninput = this.find(".regions").onchange = () => this.draw();
    this.load();
  }

  async load() {
    const slice = this.scan.slices[this.find(".slice").selectedIndex];
    const images = {};
    for (const [name, text] of Object.entries(slice.images)) images[name] = await decode(text);
    Object.assign(this, { slice, images, centre: slice.centre });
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
    const { shape, zoomPx } = this.scan;
    const [top, left] = this.centre.map((at, axis) =>
      Math.max(0, Math.min(Math.round(at - zoomPx / 2), shape[axis] - zoomPx)));
    for (const canvas of this.canvases(".zoom")) {
      canvas.getContext("2d").drawImage(this.pictures[canvas.dataset.shows], -left, -top);
    }
    for (const canvas of this.canvases(".whole")) {
      const context = canvas.getContext("2d");
      if (canvas.dataset.shows === "wipe") this.drawWipe(context);
      else context.drawImage(this.pictures.difference, 0, 0);
      context.strokeStyle = context.fillStyle = MARK;
      context.strokeRect(left + 0.5, top + 0.5, zoomPx - 1, zoomPx - 1);
      for (const x of [left - 6, left + zoomPx]) context.fillRect(x, top + (zoomPx >> 1), 6, 1);
    }
    this.drawProfile(top + (zoomPx >> 1), left);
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

  drawProfile(row, left) {
    const { shape, zoomPx, pixelMm, flips } = this.scan;
    const start = row * shape[1] + left;
    const lines = Object.entries(this.images).map(([name, image]) => [name, [...image.subarray(start, start + zoomPx)]]);
    const values = lines.flatMap(([, line]) => line).filter(Number.isFinite);
    const low = 10 * Math.floor(Math.min(...values) / 10);
    const high = 10 * Math.floor(Math.max(...values) / 10) + 10;
    const x = (index) => 50 + ((flips[1] ? zoomPx - 1 - index : index) * 945) / (zoomPx - 1);
    const y = (value) => 165 - ((value - low) * 155) / (high - low);
    const grid = (values.length ? [low, (low + high) / 2, high] : []).map((value) =>
      `<line x1="50" x2="995" y1="${y(value)}" y2="${y(value)}"/><text x="42" y="${y(value) + 4}">${value}</text>`);
    const curves = lines.map(([name, line]) => {
      const points = line.flatMap((value, index) => (Number.isFinite(value) ? [x(index), y(value)] : []));
      return `<polyline class="${name}" points="${points.join(" ")}"/>`;
    });
    const length = `<text x="995" y="185">${Math.round(zoomPx * pixelMm[1])} mm, centred on row ${row + 1}, column ${left + (zoomPx >> 1) + 1}</text>`;
    this.find(".profile").innerHTML = [...grid, ...curves, length].join("");
  }
}

for (const root of document.querySelectorAll(".viewer")) new Viewer(root);
