// node check.mjs MODEL: checks the client against the model's test vectors, which Python wrote.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { load } from "./nersys.mjs";

const folder = process.argv[2];
const read = async (name) => JSON.parse(await readFile(join(folder, name), "utf8"));
const vectors = await read((await read("model.json")).files.vectors);
const predict = await load(folder);
const together = await predict(vectors.map(({ text }) => text));

for (const [i, { text, entities }] of vectors.entries()) {
  const [alone] = await predict([text]);
  const inCodePoints = (offset) => [...text.slice(0, offset)].length;
  for (const found of [alone, together[i]]) {
    assert.deepEqual(
      found.map((entity) => [inCodePoints(entity.start), inCodePoints(entity.end), entity.label, entity.text]),
      entities.map((entity) => [entity.start, entity.end, entity.label, entity.text]),
      text,
    );
    // Another CPU or another release of ONNX Runtime may round a little differently.
    found.forEach(({ score }, j) => assert.ok(Math.abs(score - entities[j].score) < 0.02, text));
  }
}
console.log(`${vectors.length} titles and ${together.flat().length} entities agree.`);
