// One label on many attempts.

import { post } from "../api.js";
import { ask, choice, field } from "../dialog.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { alarm, toast } from "../notices.js";
import { author, session } from "../session.js";
import { OUTCOMES, QUALITIES } from "../vocabulary.js";

export async function labelMany(chosen, refresh) {
  const attempts = [...chosen];
  const many = counted(attempts.length, "episode");
  const submit = async (values) => {
    const said = Object.fromEntries(Object.entries(values).filter(([, value]) => value));
    return post("labels", { ...said, attempts, author: await author() });
  };
  const answer = await ask(
    `Label ${many}`,
    [
      choice("Outcome", "outcome", Object.keys(OUTCOMES), "leave as it is"),
      choice("Mode", "mode", session.modes, "leave as it is"),
      choice("Cause", "cause", session.causes, "leave as it is"),
      choice("Quality", "quality", QUALITIES, "leave as it is"),
      choice("The rig or recording was at fault", "defect", ["yes", "no"], "leave as it is"),
      field("Note", "note"),
    ],
    { action: "Label", submit },
  );
  if (!answer) return;
  const undo = async () => {
    try {
      await post("undo", { attempts, author: session.author });
      toast(`Undid the label on ${many}.`);
      await refresh();
    } catch (error) {
      alarm("Not undone.", error.message);
    }
  };
  chosen.clear();
  toast(
    `Labelled ${many}. `,
    answer.warnings.join(" "),
    h("button.link", { onclick: undo }, "Undo"),
  );
  await refresh();
}
