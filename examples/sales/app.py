"""An analyst that reads a CSV, computes in the sandbox and hands out a chart. The data in sales.csv is made up."""

import os
from pathlib import Path

from sales_model import choose_model

from bramka import About, Agent, Limits
from bramka.toolkits import Sandbox, Skills

HERE = Path(__file__).parent
EXPORT = os.environ.get("SALES_CSV") or HERE / "sales.csv"
ABOUT = About(customer_data=[])

sandbox = Sandbox(inputs={"sales.csv": EXPORT}, outputs="reports", about=ABOUT)

analyst = Agent(
    "analyst",
    model=choose_model(),
    instructions="You are a sales analyst. Compute every figure in the sandbox, and answer in a few sentences.",
    tools=[sandbox, Skills(HERE / "skills", sandbox=sandbox, about=ABOUT)],
    limits=Limits(steps=15),
)
