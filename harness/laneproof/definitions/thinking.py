"""The tags in which models wrap their reasoning."""

import re

_NAME = r"(?:\w{1,16}:)?think(?:ing)?|reasoning|thought"

THINKING_TAG = re.compile(rf"</?(?:{_NAME})>|\[/?THINK\]|◁/?think▷")
LEFT_OPEN = re.compile(rf"(?:<({_NAME})>|\[THINK\])\s*\Z")
END_OF_THINKING = re.compile(rf"(?:</(?:{_NAME})>|\[/THINK\])\s*")
