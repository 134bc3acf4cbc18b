"""The experiments behind the shipped results, their records, and the tables and verdicts made from them.

`design` has the few types in which every study is written down, and `settings` has the data. The studies
are in `papers`, `variations`, `larger`, `rebalancing` and `claims`. `records` works out which runs a study
needs and what they showed, and `running` trains those that are missing.
"""
