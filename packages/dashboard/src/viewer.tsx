/** What the page offers depends on who is signed in. */
import type { Viewer } from '@metaq/server/dashboard';
import { createContext, type VNode } from 'preact';
import { useContext } from 'preact/hooks';
import { Icon } from './components/icon.tsx';
import { Empty } from './components/status.tsx';

/** `App` provides it to every page. */
export const CurrentViewer = createContext<Viewer | undefined>(undefined);

export function useViewer(): Viewer {
  return useContext(CurrentViewer) as Viewer;
}

export function SignedIn({ user }: { user: string }): VNode {
  return (
    <span class="user" title={`Signed in as ${user}`}>
      <Icon name="user" />
      <bdi>{user}</bdi>
    </span>
  );
}

/** Takes the place of the whole page, which then stops asking: each request would be another refused login. */
export function SignedOut(): VNode {
  return (
    <main>
      <div class="empty" role="alert">
        <strong>You are signed out</strong>
        <p>The broker no longer takes this user name and password.</p>
        <button type="button" class="primary" onClick={() => location.reload()}>
          Sign in again
        </button>
      </div>
    </main>
  );
}

/** Stands for a list that is empty to a user who may not see all that there is. */
export function HiddenByRights({ noun }: { noun: string }): VNode {
  return (
    <Empty title={`No ${noun} that you may see`}>
      The user <bdi>{useViewer().user}</bdi> is shown only those that its rights in server.ini allow.
    </Empty>
  );
}
