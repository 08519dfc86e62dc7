// A client of an exported nersys model. The graph takes code points and gives final entities.
import { readFile } from "node:fs/promises";
import { join } from "node:path";

process.env.ORT_DISABLE_TELEMETRY ??= "1"; // read when ONNX Runtime loads
const { InferenceSession, Tensor } = await import("onnxruntime-node");

/** Gives a function from titles to the entities of each. `title.slice(start, end)` is an entity's text. */
export async function load(folder) {
  const { format, labels, graphs } = JSON.parse(await readFile(join(folder, "model.json"), "utf8"));
  if (format !== 3) throw new Error(`${folder} has model format ${format}, and this client reads 3.`);
  const session = await InferenceSession.create(join(folder, graphs.cpu), { intraOpNumThreads: 1 });
  return async (titles) => {
    const characters = titles.map((title) => [...title]);
    const { entities, scores } = await session.run({
      codes: new Tensor(Int32Array.from(characters.flat(), (character) => character.codePointAt(0))),
      lengths: new Tensor(Int32Array.from(characters, (title) => title.length)),
      floor: new Tensor(Float32Array.of(1)),
    });
    const found = titles.map(() => []);
    scores.data.forEach((score, i) => {
      const [row, first, stop, label] = entities.data.subarray(4 * i, 4 * i + 4);
      // The graph counts code points, and JavaScript counts UTF-16 units.
      const [start, end] = [first, stop].map((offset) => characters[row].slice(0, offset).join("").length);
      found[row].push({ start, end, label: labels[label], text: titles[row].slice(start, end), score });
    });
    return found;
  };
}
