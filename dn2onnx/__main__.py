from dn2onnx.cli import main

main()
