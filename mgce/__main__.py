from mgce.cli import main

raise SystemExit(main())
