import { useLayoutEffect, useState } from 'preact/hooks';

const THEMES = ['auto', 'light', 'dark'] as const;
const STORAGE_KEY = 'metaq-theme';

export type Theme = (typeof THEMES)[number];

/** The theme, and a function that goes on to the next. `auto` follows the system. */
export function useTheme(): [Theme, () => void] {
  const [theme, setTheme] = useState(
    () => THEMES.find((each) => each === localStorage.getItem(STORAGE_KEY)) ?? 'auto',
  );
  // Before the charts are drawn, since they read their colours from the page.
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(STORAGE_KEY, theme);
  }, [theme]);
  return [theme, () => setTheme(THEMES[THEMES.indexOf(theme) + 1] ?? 'auto')];
}
