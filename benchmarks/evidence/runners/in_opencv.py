import cv2
import job

net = cv2.dnn.readNetFromONNX(job.MODEL)
net.setInput(job.INPUT)
job.answer(net.forward(job.OUTPUT_NAMES))
