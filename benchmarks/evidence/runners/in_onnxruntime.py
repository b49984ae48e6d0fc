import job
import onnxruntime

session = onnxruntime.InferenceSession(job.MODEL, providers=["CPUExecutionProvider"])
job.answer(session.run(job.OUTPUT_NAMES, {job.INPUT_NAME: job.INPUT}))
