<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="1" failures="0" errors="0">
  <testsuite name="two nodes" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="railcast" name="case 0, all_reduce on 1 x 8"></testcase>
  </testsuite>
</testsuites>
