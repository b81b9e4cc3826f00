// A person's verdict on what a model proposed. It becomes a mark, and can be undone as any edit can.
import { send } from "./api.js";
import { remember } from "./edits.js";

// Gives the mark, and the queue after it.
export async function judge(round, { scene, index }, verdict, label = null, order = "useful") {
  const answer = await send(`rounds/${round}/verdicts?order=${order}`, { scene, index, verdict, label });
  remember([{ before: null, after: answer.mark }]);
  return answer;
}
