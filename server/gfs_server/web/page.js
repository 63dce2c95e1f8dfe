// Draws status.json. What the cluster sends enters the page only as text nodes, never as markup.
"use strict";

const REFRESH_MS = 2000;
const TONES = {
  healthy: "good", up: "good", leader: "good",
  degraded: "warn", draining: "warn", full: "warn",
  unavailable: "bad", down: "bad", failed: "bad", unreachable: "bad",
};

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
const total = (items, key) => items.reduce((sum, item) => sum + item[key], 0);

function size(bytes) {
  const power = Math.min(6, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${count(bytes / 1024 ** power)} ${power ? "KMGTPE"[power - 1] + "i" : ""}B`;
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const badge = (state) => html("span", { class: `badge ${TONES[state] ?? "plain"}` }, state);
const withCode = (text) => text.split("`").map((part, number) => (number % 2 ? html("code", {}, part) : part));
const card = (title, ...content) => html("section", {}, html("h2", {}, title), ...content);

function bar(part, whole, tone) {
  const share = whole ? part / whole : 0;
  const filled = html("div", {});
  filled.style.width = `${100 * share}%`;
  const attributes = { class: `bar ${tone ?? (share > 0.9 ? "bad" : "first")}`, title: `${count(100 * share)}%` };
  return html("div", attributes, filled);
}

// A heading that starts with ">" marks a column of numbers.
function drawTable(id, headings, rows) {
  const cell = (tag) => (value, column) =>
    html(tag, headings[column].startsWith(">") ? { class: "number" } : {}, value);
  const head = html("tr", {}, ...headings.map((text) => text.replace(">", "")).map(cell("th")));
  byId(id).replaceChildren(head, ...rows.map((row) => html("tr", {}, ...row.map(cell("td")))));
}

// Twice a round number, so that the middle line has a round label too.
function ceiling(peak, base) {
  const half = Math.max(1, peak / 2);
  const unit = base ** Math.floor(Math.log(half) / Math.log(base));
  return 2 * unit * [1, 2, 5, 10, 20, 50, 100, 200, 500, base].find((step) => step * unit >= half);
}

function plot(status, title, format, series) {
  const [left, right, top, bottom] = [54, 336, 8, 118];
  const samples = status.history;
  const age = status.time - (samples[0]?.time ?? status.time);
  const minutes = [1, 2, 5].find((span) => 60 * span >= age) ?? 10;
  const shown = samples.filter((sample) => status.time - sample.time <= 60 * minutes);
  const peak = Math.max(0, ...shown.flatMap((sample) => series.map(([key]) => sample[key])));
  const most = ceiling(peak, format === size ? 1024 : 1000);
  const x = (sample) => right - ((status.time - sample.time) / (60 * minutes)) * (right - left);
  const y = (value) => bottom - (value / most) * (bottom - top);

  const picture = svg("svg", { viewBox: "0 0 340 138", role: "img", "aria-label": title });
  for (const value of [0, most / 2, most]) {
    picture.append(
      svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    );
  }
  picture.append(
    svg("text", { x: left, y: 134 }, `${minutes} min ago`),
    svg("text", { x: right, y: 134, "text-anchor": "end" }, "now"),
  );
  const legend = html("div", { class: "legend" });
  series.forEach(([key, label], number) => {
    const tone = number ? "second" : "first";
    legend.append(html("span", { class: tone }, `${format(shown.at(-1)?.[key] ?? 0)}${label}`));
    if (!shown.length) return;
    const points = shown.map((sample) => `${x(sample)},${y(sample[key])}`).join(" ");
    const area = `${x(shown[0])},${bottom} ${points} ${x(shown.at(-1))},${bottom}`;
    picture.append(svg("polygon", { class: tone, points: area }), svg("polyline", { class: tone, points }));
  });
  return card(title, legend, picture);
}

function tiles(status) {
  const tile = (title, figure, ...rest) => card(title, html("strong", {}, figure), ...rest);
  const line = (text) => html("p", {}, text);
  const files = tile("Files", count(status.files), line(`holding ${size(status.bytes)}`),
    line(`${status.replicas} ${status.replicas === 1 ? "replica" : "replicas"} by default`));
  if (status.health === "standby") return [files];
  const inNeed = status.under_replicated + status.lost;
  const worst = status.history.reduce((peak, sample) => (sample.in_need ? Math.max(peak, sample.in_need) : 0), 0);
  const start = Math.max(worst, inNeed);
  return [
    files,
    tile("Free space", size(status.available_bytes),
      bar(status.used_bytes, status.used_bytes + status.available_bytes),
      line(`${size(status.used_bytes)} used by replicas`)),
    tile("Chunks", count(status.chunks),
      bar(status.chunks - inNeed, status.chunks, TONES[inNeed ? status.health : "healthy"]),
      line(`${count(status.under_replicated)} under-replicated, ${count(status.lost)} lost`)),
    tile("Repairs", inNeed ? `${count(inNeed)} to go` : "None due",
      bar(start - inNeed, start, "good"),
      line(`${count(status.repairing)} running, ${count(status.repaired)} done`)),
    tile("Clients", count(status.sessions), line("mounts and programs")),
  ];
}

function space(servers) {
  const up = servers.filter((server) => server.up);
  const [used, free] = [total(up, "used_bytes"), total(up, "available_bytes")];
  return up.length ? [count(total(up, "replicas")), size(used), size(free), bar(used, used + free)] : ["", "", "", ""];
}

function drawHeader(state, notes) {
  byId("health").replaceWith(fill(badge(state), { id: "health", role: "status" }, []));
  byId("notes").replaceChildren(...notes.map(([tone, text]) => html("li", { class: tone }, ...withCode(text))));
  document.title = `${state} · gfsfuse`;
}

function draw(status) {
  document.body.className = status.health === "standby" ? "standby" : "";
  drawHeader(status.health, [
    ...status.problems.map((text) => ["bad", `Problem: ${text}`]),
    ...status.warnings.map((text) => ["warn", `Warning: ${text}`]),
  ]);
  byId("cluster").textContent = `cluster ${status.cluster}`;
  byId("updated").textContent = `Updated ${new Date().toLocaleTimeString()}`;
  byId("tiles").replaceChildren(...tiles(status));
  byId("plots").replaceChildren(
    plot(status, "Throughput, over all replicas", size, [["read_bytes", "/s read"], ["written_bytes", "/s written"]]),
    plot(status, "Master", count, [["operations", " operations/s"]]),
    plot(status, "Repair", count, [["repaired", " chunks/s"], ["in_need", " in need"]]),
  );

  const servers = status.chunkservers;
  drawTable("chunkservers", ["Address", "State", "Rack", ">Replicas", ">Used", ">Free", "Fill"],
    servers.map((server) => [server.address, badge(server.state), server.rack, ...space([server])]));
  drawTable("masters", ["Address", "Role", ">Lag (log entries)"],
    status.masters.map((master) => [master.address, badge(master.role), count(master.lag)]));
  drawTable("racks", ["Rack", ">Up", ">Replicas", ">Used", ">Free"],
    [...new Set(servers.map((server) => server.rack))].map((rack) => {
      const members = servers.filter((server) => server.rack === rack);
      return [rack || "(none)", `${total(members, "up")} of ${members.length}`, ...space(members).slice(0, 3)];
    }));
}

async function refresh() {
  setTimeout(refresh, REFRESH_MS);
  const answer = fetch("status.json", { signal: AbortSignal.timeout(5 * REFRESH_MS) });
  const status = await answer.then((response) => response.json()).catch(() => null);
  if (status) return draw(status);
  document.body.classList.add("silent");
  drawHeader("unreachable", [["bad", "This master does not answer. The figures below are its last."]]);
}

refresh();
