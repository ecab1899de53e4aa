// The landscape section: choosing a belief and a slice, mixing beliefs, and picking a point.
"use strict";

const landscapes = (() => {
  const tabs = [...byId("beliefs").children];
  const weights = [...byId("mixer").querySelectorAll("input")];
  const pickers = [...byId("pickers").querySelectorAll("input")];
  const mixable = report.landscapes.filter((choice) => choice.formula);
  /** `pick` is a place on each of the slice's pickers, or null for the point that the slices go through. */
  const state = { choice: report.landscapes[0], mixing: false, sheet: 0, pick: null };

  const sheet = () => state.choice.atlas.sheets[state.sheet];
  const role = (own, name) => own.data.find((trace) => trace.meta === name);
  const short = (value, digits = 3) => String(Number(value.toPrecision(digits)));
  const known = (values) => values.flat().filter((value) => value !== null);
  const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
  const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
  const rms = (values) => Math.hypot(...values) / Math.sqrt(values.length);
  const each = (values, change) =>
    values.map((value) => (Array.isArray(value) ? each(value, change) : value === null ? null : change(value)));

  // Mixing

  const weight = (input) => (input.value === input.min ? 0 : Number(short(10 ** (input.value / 10), 2)));
  const mix = () => mixable.map((choice, k) => [weight(weights[k]), choice]).filter(([w]) => w);

  function mixed() {
    const add = (sum, values, w) =>
      sum.map((s, k) => {
        if (Array.isArray(s)) return add(s, values[k], w);
        return s === null || values[k] === null ? null : s + w * values[k];
      });
    const zero = each(mixable[0].values[state.sheet], () => 0);
    return mix().reduce((sum, [w, choice]) => add(sum, choice.values[state.sheet], w), zero);
  }

  function command() {
    const quote = (text) => (/^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
    const inRun = location.protocol === "file:" && location.pathname.endsWith("/report.html");
    const path = inRun ? decodeURIComponent(location.pathname).replace(/^\/(?=\w:)/, "") : "DIR/";
    const terms = mix().map(([w, { formula }]) => `${w}*${/^\w+$/.test(formula) ? formula : `(${formula})`}`);
    if (!terms.length) return "Give at least one belief a weight.";
    const folder = path.slice(0, path.lastIndexOf("/")) || "/";
    return `greyscape explore ${quote(folder)} --regularizer ${quote(`mix=${terms.join(" + ")}`)}`;
  }

  /** A mix has no minima from Python. Its lowest node stands in, where the belief alone decides. */
  function markLowest(own, values) {
    const { axes, decides } = sheet();
    Object.assign(role(own, "valley"), { x: [], y: [] });
    Object.assign(role(own, "minima"), { x: [], y: [], name: "lowest node" });
    if (decides !== "belief" || !mix().length) return;
    const low = least(known(values));
    const node = values.flat().indexOf(low);
    const y = axes[1] ? axes[1][Math.floor(node / axes[0].length)] : low;
    Object.assign(role(own, "minima"), { x: [axes[0][node % axes[0].length]], y: [y] });
  }

  // Picking

  function nearest(place) {
    const { axes, picks, log } = sheet();
    return picks.map((nodes, k) => {
      const scale = log[k] ? Math.log : Number;
      const gaps = nodes.map((node) => Math.abs(scale(axes[k][node]) - scale(place[k])));
      return gaps.indexOf(least(gaps));
    });
  }

  function picked() {
    const { axes, picks, names, first_split } = sheet();
    if (!state.pick) return { place: names.map((name) => state.choice.atlas.at[name]), split: 0 };
    const [i, j] = state.pick;
    return {
      place: state.pick.map((index, k) => axes[k][picks[k][index]]),
      split: first_split + (picks[1] ? i * picks[1].length + j : i),
    };
  }

  function withPick(own) {
    const [x, y] = picked().place;
    const mark = y === undefined ? { x: [x, x], y: [0, 1] } : { x: [x], y: [y] };
    if (state.pick) Object.assign(role(own, "pick"), mark);
    own.layout.uirevision = `${state.choice.sheets[state.sheet].error} ${byId("log").checked}`;
    return own;
  }

  function parts(equation, index) {
    const own = state.choice.atlas.split.weights[index];
    const combine = (shapes) => shapes[0].map((_, n) => own.reduce((sum, w, k) => sum + w * shapes[k][n], 0));
    if (!own) return { theory: [], correction: [], sum: [] };
    const [theory, correction] = [combine(equation.theory), combine(equation.correction)];
    return { theory, correction, sum: theory.map((value, n) => value + correction[n]) };
  }

  function drawSplit() {
    const { split } = state.choice.atlas;
    const { place, split: index } = picked();
    const sizes = [];
    const drawn = split.equations.map((equation, k) => {
      const own = figure(state.choice.splits[k]);
      const found = parts(equation, index);
      for (const trace of own.data) Object.assign(trace, { x: split.x ?? found.sum, y: found[trace.meta] });
      // The scale stays put near the start, so that the sum is seen not to move.
      const ends = (values, room) => [room * Math.min(0, least(values)), room * Math.max(0, most(values))];
      const all = (terms) => Object.values(terms).flat();
      const [low, high] = ends([...ends(all(parts(equation, 0)), 1.4), ...all(found)], 1);
      if (low < high) own.layout.yaxis.range = [low - (high - low) / 25, high + (high - low) / 25];
      if (found.sum.length) sizes.push([equation.title, rms(found.theory), rms(found.correction)]);
      return draw(byId("splits").children[k], own);
    });
    const said = sizes.map(([title, theory, correction]) => {
      const ratio = correction / theory || 0;
      const size = ratio < 1.95 ? `${short(100 * ratio, 2)}%` : `${short(ratio, 2)} times`;
      return `In ${title}, the correction ${ratio > 1e3 ? "does everything" : `is ${size} as large as the theory`}.`;
    });
    byId("sizes").textContent = said.join(" ") || "The model blows up here.";
    const shares = sizes.map(([, theory, correction]) => theory / (theory + correction || 1) / sizes.length);
    byId("share").style.width = `${100 * shares.reduce((a, b) => a + b, 0)}%`;
    (state.pick ?? nearest(place)).forEach((at, k) => {
      pickers[k].value = at;
      pickers[k].nextElementSibling.value = short(place[k]);
    });
    byId("back").hidden = !state.pick;
    byId("invitation").hidden = Boolean(state.pick);
    return Promise.all(drawn);
  }

  // Drawing

  function paint(own, values) {
    const numbers = known(values);
    const floor = most(numbers) / 10 ** report.decades;
    byId("log").disabled = !(floor > 0 && least(numbers) >= 0);
    const log = byId("log").checked && !byId("log").disabled;
    const trace = role(own, "values");
    const name = state.mixing ? "mix" : trace.name;
    if (trace.type === "heatmap") {
      const title = { ...trace.colorbar.title, text: log ? `log₁₀ ${name}` : name };
      const z = log ? each(values, (value) => Math.log10(Math.max(value, floor))) : values;
      const veiled = sheet().worse?.flat();
      const clear = veiled ? known(z.flat().filter((_, node) => !veiled[node])) : [];
      const [zmin, zmax] = least(clear) < most(clear) ? [least(clear), most(clear)] : [];
      Object.assign(trace, { z, zmin, zmax, customdata: values, colorbar: { ...trace.colorbar, title } });
      return;
    }
    trace.y = values;
    own.layout.yaxis.title.text = name;
    if (!log) return;
    own.layout.yaxis.type = "log";
    for (const name of ["values", "minima", "valley"]) {
      role(own, name).y = each(role(own, name).y, (value) => Math.max(value, floor));
    }
  }

  function drawMaps() {
    const names = state.choice.sheets[state.sheet];
    const own = withPick(figure(names.landscape));
    const values = state.mixing ? mixed() : state.choice.values[state.sheet];
    if (state.mixing) markLowest(own, values);
    paint(own, values);
    for (const item of byId("marks").children) item.hidden = !role(own, item.dataset.role)?.x.length;
    for (const input of weights) input.nextElementSibling.value = weight(input) || "off";
    byId("command").textContent = command();
    return Promise.all([draw(byId("landscape"), own), draw(byId("error"), withPick(figure(names.error)))]);
  }

  const redraw = () => Promise.all([drawMaps(), drawSplit()]);

  function showSheet() {
    const { names, picks, decides } = sheet();
    byId("decides").textContent = state.choice.sheets[state.sheet].note;
    byId("decides").className = `callout ${decides}`;
    byId("marks").classList.toggle("upright", names.length === 1);
    pickers.forEach((input, k) => {
      input.parentElement.hidden = k >= names.length;
      input.previousElementSibling.textContent = names[k] ?? "";
      input.max = (picks[k]?.length ?? 1) - 1;
    });
    return redraw();
  }

  function choose(tab) {
    const before = state.choice;
    state.mixing = tab.value === "mix";
    const choice = (state.choice = state.mixing ? mixable[0] : report.landscapes[tab.value]);
    if (choice.atlas !== before.atlas) {
      const same = choice.sheets.findIndex(({ name }) => name === before.sheets[state.sheet].name);
      Object.assign(state, { sheet: Math.max(same, 0), pick: null });
    }
    for (const other of tabs) other.setAttribute("aria-pressed", other === tab);
    byId("mixer").hidden = !state.mixing;
    byId("pair").replaceChildren(...choice.sheets.map(({ name }, k) => new Option(name, k)));
    byId("pair").value = state.sheet;
    byId("pairs").hidden = choice.sheets.length < 2;
    byId("meaning").textContent = state.mixing ? "The command finds its exact minima, and logs it." : choice.meaning;
    byId("left-out").textContent = choice.left_out;
    byId("split-note").textContent = choice.split_note;
    return showSheet();
  }

  async function start() {
    for (const _ of state.choice.splits) {
      byId("splits").append(Object.assign(document.createElement("div"), { className: "plot" }));
    }
    const first = tabs.find((tab) => "first" in tab.dataset) ?? tabs[0];
    // Where one corner towers over the rest, a linear scale would show nothing else.
    const heights = known(report.landscapes[first.value].values[0]).sort((a, b) => a - b);
    byId("log").checked = heights[heights.length >> 1] < heights.at(-1) / 50;
    await choose(first);
    for (const tab of tabs) tab.addEventListener("click", () => choose(tab));
    byId("pair").addEventListener("change", ({ target }) => {
      Object.assign(state, { sheet: Number(target.value), pick: null });
      showSheet();
    });
    byId("log").addEventListener("change", drawMaps);
    byId("mixer").addEventListener("input", throttled(drawMaps));
    const soon = throttled(redraw);
    const pick = (place) => {
      state.pick = place;
      soon();
    };
    byId("pickers").addEventListener("input", () => pick(sheet().picks.map((_, k) => pickers[k].valueAsNumber)));
    byId("back").addEventListener("click", () => pick(null));
    for (const id of ["landscape", "error"]) {
      byId(id).on("plotly_click", ({ points: [point], event }) => {
        // The pointer's own place: an error that is the same everywhere has nodes at the corners only.
        const box = byId(id).querySelector(".nsewdrag").getBoundingClientRect();
        const { clientX, clientY } = event.changedTouches?.[0] ?? event;
        const place = [point.xaxis.p2d(clientX - box.left), point.yaxis.p2d(clientY - box.top)];
        pick(nearest(Number.isFinite(clientX) ? place : [point.x, point.y]));
      });
    }
    byId("copy").addEventListener("click", () => {
      getSelection().selectAllChildren(byId("command"));
      navigator.clipboard?.writeText(byId("command").textContent).catch(() => {});
    });
  }

  return { start };
})();
