// Shows the figures that Python wrote, and switches between series and between frames.
"use strict";

const byId = (id) => document.getElementById(id);

/** The page's data. `{"$": k}` stands for the k-th of the parts that occur more than once. */
const report = (() => {
  const shared = [];
  const [tree, parts] = JSON.parse(byId("data").textContent);
  const read = (value) => {
    if (value === null || typeof value !== "object") return value;
    if ("$" in value && Object.keys(value).length === 1) return shared[value.$];
    if (Array.isArray(value)) return typeof value[0] === "number" ? value : value.map(read);
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, read(item)]));
  };
  for (const part of parts) shared.push(read(part));
  return read(tree);
})();

/** A copy to change and draw. The page has legends and sliders of its own. */
function figure(name) {
  const { data, layout } = report.figures[name];
  return {
    data: data.map((trace) => ({ ...trace })),
    layout: { ...structuredClone(layout), showlegend: false, sliders: [] },
  };
}

const TOUCH = matchMedia("(pointer: coarse)").matches;
const CONFIG = {
  responsive: true,
  displaylogo: false,
  displayModeBar: TOUCH ? false : "hover",
  modeBarButtons: [["resetScale2d", "toImage"]],
  toImageButtonOptions: { scale: 3 },
  showTips: false,
};

function draw(element, { data, layout }) {
  element.style.height = `${layout.height}px`;
  // On a touch screen, a drag must scroll the page.
  return Plotly.react(element, data, TOUCH ? { ...layout, dragmode: false } : layout, CONFIG);
}

function drawNamed(element) {
  const name = element.dataset.figure;
  const own = figure(name);
  const frames = report.figures[name].frames;
  if (frames) Object.assign(own.data[0], frames[byId("time").valueAsNumber].data[0]);
  return draw(element, own);
}

/** At most one call for each frame of the screen, so that a dragged slider never falls behind. */
function throttled(action) {
  let due = false;
  return () => {
    if (due) return;
    due = true;
    requestAnimationFrame(() => {
      due = false;
      action();
    });
  };
}

byId("series")?.addEventListener("change", ({ target }) => {
  for (const holder of byId("curves").children) {
    const element = holder.querySelector(".plot");
    element.dataset.figure = ["data", holder.dataset.name, target.value].filter(Boolean).join("/");
    drawNamed(element);
  }
});

byId("time")?.addEventListener(
  "input",
  throttled(() => {
    const plots = byId("frames").querySelectorAll(".plot");
    const { steps } = report.figures[plots[0].dataset.figure].layout.sliders[0];
    byId("time").nextElementSibling.value = steps[byId("time").valueAsNumber].label;
    plots.forEach(drawNamed);
  }),
);

// What is nearest to the screen comes next, and the pauses let the page scroll meanwhile.
addEventListener("DOMContentLoaded", async () => {
  const due = [...document.querySelectorAll("[data-figure], #landscape")];
  const distance = (element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return Math.max(top - innerHeight, -bottom, 0);
  };
  while (due.length) {
    const gaps = due.map(distance);
    const [element] = due.splice(gaps.indexOf(Math.min(...gaps)), 1);
    await (element.dataset.figure ? drawNamed(element) : landscapes.start());
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = "";
});
