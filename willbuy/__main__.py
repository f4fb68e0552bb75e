from willbuy.cli.main import main

main()
