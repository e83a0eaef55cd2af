// Runs before the page is drawn, so that it never flashes in the other theme.
document.documentElement.style.colorScheme = localStorage.theme ?? "";

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((localStorage.theme ?? system) === system) localStorage.theme = system === "dark" ? "light" : "dark";
  else localStorage.removeItem("theme");
  document.documentElement.style.colorScheme = localStorage.theme ?? "";
});
