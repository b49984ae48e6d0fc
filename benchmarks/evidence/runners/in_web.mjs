import { readFileSync, writeFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

const job = JSON.parse(readFileSync("job.json"));
const bytes = new Uint8Array(readFileSync("input.bin"));
const values = job.dtype === "uint8" ? bytes : new Float32Array(bytes.buffer);
const session = await ort.InferenceSession.create(readFileSync("model.onnx"));
const outputs = await session.run({ [job.input]: new ort.Tensor(job.dtype, values, job.shape) });
for (const name of job.outputs) {
  writeFileSync(`${name}.bin`, Float32Array.from(outputs[name].data));
}
