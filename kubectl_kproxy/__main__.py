from kubectl_kproxy.cli.main import main

main()
