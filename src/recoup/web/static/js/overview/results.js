// The latest regression and proof results.

import { get } from "../api.js";
import { card, empty, h, table, withCode } from "../dom.js";
import { badge, interval, moment, outOf, percent } from "../format.js";
import { episodes } from "../location.js";

const points = (share) => `${share < 0 ? "−" : "+"}${Math.abs(Math.round(100 * share))}`;
const verdict = (passed) =>
  passed != null && badge(passed ? "pass" : "fail", passed ? "passed" : "failed");
const rate = (found) =>
  h(
    "td.figure",
    found?.total
      ? [
          percent(found.share),
          h("span.soft", { title: `95% interval ${interval(found)}` }, ` ${outOf(found)}`),
        ]
      : "–",
  );

export async function resultsCard() {
  const { results } = await get("results");
  const title = "Regression and proof";
  if (!results.length)
    return card(
      title,
      empty(
        "No result yet",
        withCode("Test a policy with `recoup regress`, or what data is worth with `recoup prove`."),
      ),
    );
  return h("section.card.whole", h("h2", title), h("ul.rows", results.map(result)));
}

function result({ kind, name, time, position, passed, summary, about, rows }, at) {
  const line = (row, number) =>
    h(
      "tr",
      h(
        "td.name",
        row.attempts
          ? h("a", { href: episodes({ result: `${position}:${number}` }) }, row.name)
          : row.name,
      ),
      rate(row.baseline),
      rate(row.candidate),
      h(
        "td.figure",
        row.difference && [
          points(row.difference[0]),
          h("span.soft", ` (${row.difference.slice(1).map(points).join(" to ")})`),
        ],
      ),
      h("td.figure", verdict(row.passed)),
    );
  const header = [
    h("th"),
    ["Baseline", "Candidate", "Difference in points", ""].map((text) => h("th.figure", text)),
  ];
  return h(
    "li",
    h(".line", h("strong", name), verdict(passed), h("span.soft", `${kind} · ${moment(time)}`)),
    h("p", summary),
    about && h("p.soft", about),
    rows.length > 0 &&
      h("details", { open: at === 0 }, h("summary", "Figures"), table(header, rows.map(line))),
  );
}
