async ({ task, parts, session }) => {
  const one = (selector, within = document) => within.querySelector(selector);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const pause = () => new Promise((done) => setTimeout(done, parts.pause ?? 20));
  const seen = (e) => e?.checkVisibility({ opacityProperty: true, visibilityProperty: true });
  const reads = (selector) => (seen(one(selector)) ? one(selector).value ?? one(selector).innerText : "");
  const fire = (e, type) => e.dispatchEvent(new Event(type, { bubbles: true }));
  const click = (e) => (e.click(), pause());
  const demand = (holds, what) => { if (!holds) throw new Error(what); };

  async function calculator(price, figure, bad) {
    const fields = parts.fields.map((selector) => one(selector));
    const start = fields.map((field) => field.value);
    const enter = (index, value) => {
      fields[index].value = value;
      fire(fields[index], "input");
      return parts.button ? click(one(parts.button)) : pause();
    };
    const hasTotal = () => {
      const wanted = price * fields[0].value * fields[1].value, text = reads(parts.total);
      const written = text.replaceAll(",", "").match(figure)?.[1];
      demand(written && Number(written) === wanted, `${text} is not ${wanted}`);
      demand(parts.message === parts.total || !reads(parts.message), "a message beside a total");
    };
    if (parts.reset && start.every(Boolean)) hasTotal();
    await enter(0, 2);
    for (const [index, value] of [[1, 5], [0, 1], [1, 1], [0, 250], [1, 36]]) {
      await enter(index, value);
      hasTotal();
    }
    for (const index of [0, 1]) {
      for (const value of bad) {
        await enter(index, value);
        demand(/[a-z]{2,}.* [a-z]{2,}/i.test(reads(parts.message)), `no message for "${value}"`);
        demand(!/\d|NaN/.test(reads(parts.total)), `a total for "${value}"`);
        await enter(index, 8);
        hasTotal();
      }
    }
    if (parts.reset) {
      await click(one(parts.reset));
      demand(fields.every((field, index) => field.value === start[index]), "not reset");
      if (start.every(Boolean)) hasTotal();
      else demand(!/\d/.test(reads(parts.total)), "a total after the reset");
    }
  }

  async function tracker() {
    const rows = () => all(parts.row).filter(seen);
    const press = (name, control) => click(one(control, rows().find((row) => row.innerText.includes(name))));
    const add = (name) => {
      one(parts.field).value = name;
      one(parts.field).form.requestSubmit();
      return pause();
    };
    const lists = (names) => {
      const listed = rows().map((row) => row.innerText.match(/job-(\w)/)?.[1] ?? "?").sort().join("");
      demand(listed === names, `listed "${listed}", not "${names}"`);
    };
    const choose = (index) => {
      const filter = all(parts.filters)[index];
      if (filter.localName !== "option") return click(filter);
      filter.selected = true;
      fire(filter.parentNode, "change");
      return pause();
    };
    const holds = async (everything, active, done) => {
      lists(everything);
      for (const row of rows()) {
        const box = one("[type=checkbox]", row), name = row.innerText.match(/job-(\w)/)[1];
        demand(!box || box.checked === done.includes(name), `the box of ${name}`);
      }
      for (const [index, names] of [[1, active], [2, done], [0, everything]]) {
        await choose(index);
        lists(names);
      }
    };
    const states = [["", "", ""], ["abcd", "abcd", ""], ["abcd", "bc", "ad"], ["bcd", "bc", "d"], ["cde", "ce", "d"]];
    const changes = [
      async () => { for (const name of "abcd") await add(`job-${name}`); },
      async () => { await press("job-a", parts.finish); await press("job-d", parts.finish); },
      () => press("job-a", parts.delete),
      async () => { await add("job-e"); await choose(1); await press("job-b", parts.delete); lists("ce"); await choose(0); },
    ];
    await holds(...states[session]);
    if (changes[session]) {
      await changes[session]();
      await holds(...states[session + 1]);
    }
  }

  async function dashboard() {
    const look = () => {
      const canvas = one("canvas");
      const at = ([x, y]) => canvas.getContext("2d").getImageData(x, y, 1, 1).data.join();
      // Where the bars stand is not stated, so a chart that has moved is looked for anew.
      const inPlace = parts.bars.every((bar) => parts.gaps.every((gap) => at(bar) !== at(gap)));
      demand(inPlace || separateShapes(canvas) >= 3, "no three bars");
      const style = getComputedStyle(one(parts.themed));
      return style.backgroundColor + style.backgroundImage + style.color;
    };
    const first = look();
    for (const isOther of [true, false, true]) {
      await click(one(parts.switch));
      demand((look() !== first) === isOther, "the theme did not switch");
    }
  }

  function separateShapes(canvas) {
    const { width, height } = canvas;
    const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, width, height).data.buffer);
    const ground = pixels[width - 1];
    const isThick = (n) => [0, 3, 3 * width, 3 * width + 3, width + 1, 2 * width + 2, width + 2, 2 * width + 1]
      .every((step) => pixels[n + step] !== ground && pixels[n + step] >>> 24 === 255);
    const unvisited = new Set([...pixels.keys()].filter(isThick));
    let shapes = 0;
    for (const start of unvisited) {
      const shape = [start];
      unvisited.delete(start);
      for (const n of shape)
        for (const next of [n - 1, n + 1, n - width, n + width]) if (unvisited.delete(next)) shape.push(next);
      shapes += shape.length >= 30;
    }
    return shapes;
  }

  try {
    await pause();
    await {
      simple_gpu_calculator: () => calculator(2.5, /^[^\d-]*(\d+\.\d\d)$/, ["", "-1"]),
      pricing_calculator: () => calculator(12, /^[^\d-]*([\d.]+)$/, ["", "-1", "x"]),
      task_tracker: tracker,
      benchmark_dashboard: dashboard,
    }[task]();
    return { wrong: "" };
  } catch (error) {
    return { wrong: error.message };
  }
}
