from tocsin.cli import program

program()
