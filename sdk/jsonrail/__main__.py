from jsonrail._cli import main

main(prog_name="jsonrail")
