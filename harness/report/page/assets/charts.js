// Charts are plain elements placed by percentages, so they follow the window's width and the theme.

function ticksUpTo(most, count) {
  const rough = most / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  return Array.from({ length: Math.ceil(most / step - 1e-9) + 1 }, (_, index) => index * step);
}

/** Ticks that take in every score and interval. They start at zero, so that gaps keep their proportion. */
function scoreTicks(scores) {
  const reach = scores.filter(Boolean).map((score) => score.interval?.[1] ?? score.mean);
  return ticksUpTo(Math.max(DATA.chance ?? 0, DATA.measure.top / 10, ...reach), 5);
}

const tickText = (value) => (DATA.measure.top === 1 ? `${+(value * 100).toFixed(1)}%` : `${+value.toFixed(2)}`);
const describe = (run, score) => `${DATA.rows[run].label}: ${score.text}, ${score.intervalText}`;
const legend = () => h("div.legend", DATA.rows.map(nameOf), chanceKey());
const chanceKey = () => present(DATA.chance) && h("span.chance-key", "chance");

/** One row for each group, and in it one line for each run: its score with its interval. */
function intervalChart(by, groups) {
  const ticks = scoreTicks(groups.flatMap((group) => group.scores));
  const most = ticks.at(-1);
  const line = (score, run) => {
    if (!score) return h("div.line");
    const [low, high] = score.interval ?? [score.mean, score.mean];
    return h(
      `div.line${colourOf(DATA.rows[run])}`,
      { role: "img", "aria-label": describe(run, score), title: describe(run, score) },
      h("i.whisker", { style: { left: share(low, most), width: share(high - low, most) } }),
      h("i.dot", { style: { left: share(score.mean, most) } }),
      h("span.value", score.text),
    );
  };
  const rules = () => [
    ticks.map((tick) => h("i.rule", { style: { left: share(tick, most) } })),
    present(DATA.chance) && h("i.rule.chance", { style: { left: share(DATA.chance, most) } }),
  ];
  const row = (group) =>
    h(
      "div.group",
      h(
        "div.group-name",
        listLink({ [by]: group.name }, {}, group.name),
        h("small", counted(group.questions, "question")),
      ),
      h("div.track", rules(), group.scores.map(line)),
    );
  const axis = ticks.map((tick) => h("span", { style: { left: share(tick, most) } }, tickText(tick)));
  return h("div.intervals", groups.map(row), h("div.group.axis", { "aria-hidden": "true" }, h("div"), h("div.track", axis)));
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumFractionDigits: 6 });
const COSTS = {
  usd: { label: "Dollars", tick: (value) => (Number.isInteger(value) ? `$${compact.format(value)}` : cents.format(value)) },
  tokens: { label: "Tokens", tick: (value) => compact.format(value) },
  seconds: { label: "Time", tick: (value) => `${compact.format(value)} s` },
};

/** The runs that have a score and this kind of cost. An unknown cost is not drawn as zero. */
function costed(kind) {
  const points = DATA.rows.map((run, index) => ({ index, cost: run.costs[kind]?.value, score: run.score }));
  return points.filter((point) => present(point.cost) && point.score);
}

function costChart(kind) {
  const points = costed(kind);
  const across = ticksUpTo(Math.max(...points.map((point) => point.cost)) * 1.08, 4);
  const up = scoreTicks(points.map((point) => point.score));
  const [width, height] = [across.at(-1), up.at(-1)];
  const placed = [];
  const mark = ({ index, cost, score }) => {
    const [low, high] = score.interval ?? [score.mean, score.mean];
    const [x, y] = [cost / width, score.mean / height];
    // A label steps down until it is clear of its neighbours'.
    let labelY = y;
    while (placed.some(([px, py]) => Math.abs(px - x) < 0.2 && Math.abs(py - labelY) < 0.07)) labelY -= 0.02;
    placed.push([x, labelY]);
    const about = `${describe(index, score)}, for ${DATA.rows[index].costs[kind].text ?? 0}`;
    return h(
      `div.point${colourOf(DATA.rows[index])}`,
      { role: "img", "aria-label": about, title: about, style: { left: share(x, 1) } },
      h("i.whisker", { style: { bottom: share(low, height), height: share(high - low, height) } }),
      h("i.dot", { style: { bottom: share(y, 1) } }),
      h(x > 0.72 ? "span.tag.before" : "span.tag", { style: { bottom: share(labelY, 1) } }, DATA.rows[index].label),
    );
  };
  const absent = DATA.rows.filter((_, index) => !points.some((point) => point.index === index));
  return [
    h(
      "div.plot",
      up.map((tick) => h("div.level", { style: { bottom: share(tick, height) } }, h("span", tickText(tick)))),
      present(DATA.chance) && h("div.level.chance", { style: { bottom: share(DATA.chance, height) } }),
      across.map((tick) => h("span.tick", { style: { left: share(tick, width) } }, COSTS[kind].tick(tick))),
      points.toSorted((a, b) => b.score.mean - a.score.mean).map(mark),
    ),
    absent.length > 0 && h("p.note", `Unknown, so not drawn: ${absent.map((run) => run.name).join(", ")}.`),
  ];
}

/** A gap and its interval, around a line at zero. */
function gapBar(test, reach) {
  const at = (value) => share(value + reach, 2 * reach);
  const [low, high] = test.interval ?? [test.difference, test.difference];
  return h(
    `div.gap.line${colourOf(DATA.rows[test.run])}`,
    { "aria-hidden": "true" },
    h("i.rule"),
    h("i.whisker", { style: { left: at(low), width: share(high - low, 2 * reach) } }),
    h("i.dot", { style: { left: at(test.difference) } }),
  );
}
