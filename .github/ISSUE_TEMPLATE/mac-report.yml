name: Report from a Mac
description: Something is wrong on your Mac, or you want to confirm or refute a predicted fault.
body:
  - type: textarea
    id: report
    attributes:
      label: The report
      description: >-
        Run `tfmetal-compat mac-report` in the environment that you train in, and paste
        `mac-report.md` here. It takes a few minutes, masks your home folder and sends nothing.
    validations:
      required: true
  - type: textarea
    id: symptom
    attributes:
      label: What went wrong, if anything
      description: The command, what you expected, and what it printed.
