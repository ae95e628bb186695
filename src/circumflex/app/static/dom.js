// Views describe elements, and `patch` brings the page up to them. Elements that stay are kept, and
// so are the focus and the scroll. Strings only ever become text nodes, so no cell can be markup.

const HELD = ["value", "checked"];
const TYPED = "input[type=text], input[type=number], input[type=search], input[type^=date]";

/** An element such as `h("p.note", {id: "x"}, "Text")`. Children may be nested lists, or absent. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const hasProps = rest[0]?.constructor === Object && !rest[0].tag;
  const props = hasProps ? rest.shift() : {};
  return {
    tag,
    props: classes.length ? { class: classes.join(" "), ...props } : props,
    children: rest,
  };
}

/** While `isWaiting` for the server, the control in focus keeps what the user set. */
export function patch(parent, children, isWaiting) {
  const wanted = children.flat(Infinity);
  wanted.forEach((view, at) => {
    let node = parent.childNodes[at];
    const key = view?.tag ? `${view.tag} ${view.props.key ?? ""}` : "text";
    if (node?.key !== key) {
      const made = view?.tag ? document.createElement(view.tag) : document.createTextNode("");
      made.key = key;
      node ? node.replaceWith(made) : parent.append(made);
      node = made;
    }
    if (view?.tag) {
      update(node, view, isWaiting);
    } else {
      // What is absent keeps its place, so that its neighbours keep theirs.
      const text = view === false || view == null ? "" : String(view);
      if (node.data !== text) node.data = text;
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(element, { props, children }, isWaiting) {
  const before = element.props ?? {};
  for (const name of new Set([...Object.keys(before), ...Object.keys(props)])) {
    const value = props[name];
    if (value === before[name] || name === "key" || HELD.includes(name)) continue;
    if (name.startsWith("on")) element[name] = value ?? null;
    else if (name === "style") element.style.cssText = value ?? "";
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.props = props;
  patch(element, children, isWaiting);
  if (element === document.activeElement && (isWaiting || element.matches(TYPED))) return;
  if ("checked" in props) element.checked = props.checked;
  if ("value" in props && element.value !== String(props.value ?? ""))
    element.value = props.value ?? "";
}
