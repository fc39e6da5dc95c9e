/** The ways to say how something stands. A tone always comes with words, for those who cannot tell its colour. */
import { type ComponentChildren, createContext, type VNode } from 'preact';
import { useContext } from 'preact/hooks';

/** The most pressing first. */
export const TONES = ['bad', 'warn', 'plain', 'info', 'good'] as const;

export type Tone = (typeof TONES)[number];

/** Whether the figures around a part are not current. `Freshness` provides it. */
export const IsOutdated = createContext(false);

/** Among figures that are not current, it claims nothing about the present. */
export function Badge({ tone, label }: { tone: Tone; label: string }): VNode {
  if (useContext(IsOutdated)) return <span class="badge plain">Was: {label}</span>;
  return <span class={`badge ${tone}`}>{label}</span>;
}

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }): VNode {
  return (
    <p class={`notice ${tone}`} role={tone === 'bad' ? 'alert' : 'status'}>
      {children}
    </p>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

/** Stands in for what has not been loaded. */
export function Pending({ error }: { error?: string }): VNode {
  if (error) return <Notice tone="bad">{error}</Notice>;
  return (
    <p class="empty pending" role="status">
      Loading…
    </p>
  );
}

export function Meter({ fraction, tone }: { fraction: number; tone: Tone }): VNode {
  return (
    <span class={`meter ${tone}`} aria-hidden="true">
      <span style={{ width: `${100 * Math.min(1, fraction || 0)}%` }} />
    </span>
  );
}
