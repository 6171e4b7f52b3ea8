from smtrace.cli import main

main(prog_name="smtrace")
